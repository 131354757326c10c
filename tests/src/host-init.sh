# shellcheck shell=sh
# Process 1 of a host, run with `sh -e`. Arguments: its name, its lifetime in seconds, "guest" or "direct".
# The host ends when this script does: at end of input, which is when its owner dies, or when time is up.

echo "$1" >/proc/sys/kernel/hostname
ip link set lo up
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad

mount -t tmpfs -o mode=755 run /run
mkdir -p /run/lab/bin /run/lab/dev

# Of the kernel's settings, only those of this network namespace stay writable.
mount -t sysfs -o ro sysfs /sys
for dir in /proc/sys/*; do
    [ "$dir" = /proc/sys/net ] || mount --bind -o ro "$dir" "$dir"
done

# A /dev of its own has room for the file that a kubelet mounts in each container.
mount -t tmpfs -o mode=755 dev /run/lab/dev
for device in null zero random urandom; do
    touch "/run/lab/dev/$device"
    mount --bind "/dev/$device" "/run/lab/dev/$device"
done
touch /run/lab/dev/termination-log
ln -s /proc/self/fd /run/lab/dev/fd
ln -s fd/0 /run/lab/dev/stdin
mount --rbind /run/lab/dev /dev

# kube-proxy and firewalld try these tools unasked. Outside a guest nothing may use them.
if [ "$3" != guest ]; then
    for tool in ipset xtables-legacy-multi modprobe; do
        if path=$(command -v "$tool"); then mount --bind /bin/false "$path"; fi
    done
fi

echo booted
timeout --foreground "$2" cat >/dev/null
