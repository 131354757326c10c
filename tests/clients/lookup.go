// Looks up each argument with Go's own resolver, and prints "ok" or "dns-failure" for it.
// With none it copies its input.
package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
)

func main() {
	if len(os.Args) == 1 {
		io.Copy(os.Stdout, os.Stdin)
	}
	resolver := net.Resolver{PreferGo: true}
	for _, name := range os.Args[1:] {
		if _, err := resolver.LookupIPAddr(context.Background(), name); err == nil {
			fmt.Println("ok")
		} else {
			fmt.Println("dns-failure")
		}
	}
}
