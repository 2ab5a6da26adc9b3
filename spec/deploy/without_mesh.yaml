# Swarm's routing mesh and virtual addresses need IPVS, which not every kernel has.
version: "3.8"
services:
  api:
    ports: [{ target: 8080, published: 8080, mode: host }]
    deploy: { endpoint_mode: dnsrr }
  lb:
    ports: [{ target: 8080, published: 8081, mode: host }]
    deploy: { endpoint_mode: dnsrr }
