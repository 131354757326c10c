apiVersion: v1
kind: Service
metadata: {name: spread}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  ipFamilyPolicy: RequireDualStack
  clusterIPs: [10.43.9.1, "fd43::901"]
  clusterIP: 10.43.9.1
  ports: [{port: 80, nodePort: 30080}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: spread-ipv4, labels: {kubernetes.io/service-name: spread}}
addressType: IPv4
ports: [{name: "", port: 8080}]
endpoints:
  - {addresses: ["10.42.22.101"], nodeName: node2}
  - {addresses: ["10.42.22.102"], nodeName: node2}
  - {addresses: ["10.42.22.103"], nodeName: node2}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: spread-ipv6, labels: {kubernetes.io/service-name: spread}}
addressType: IPv6
ports: [{name: "", port: 8080}]
endpoints:
  - {addresses: ["fd42:0:0:22::101"], nodeName: node2}
  - {addresses: ["fd42:0:0:22::102"], nodeName: node2}
---
apiVersion: v1
kind: Service
metadata: {name: guarded}
spec:
  type: LoadBalancer
  clusterIP: 10.43.9.2
  sessionAffinity: ClientIP
  loadBalancerSourceRanges: [198.51.100.0/24, 198.18.0.0/15]
  ports: [{port: 80}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: guarded-ipv4, labels: {kubernetes.io/service-name: guarded}}
addressType: IPv4
ports: [{name: "", port: 8080}]
endpoints:
  - {addresses: ["10.42.22.104"], nodeName: node2}
  - {addresses: ["10.42.22.105"], nodeName: node2}
---
apiVersion: v1
kind: Service
metadata: {name: empty}
spec:
  clusterIP: 10.43.9.3
  ports: [{port: 80}]
