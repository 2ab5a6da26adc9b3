schema_version: 20180708
name: hello
version: 0.0.1
runtime: docker
build:
  - cc -O2 -static -s -o hello hello.c
memory: 32
triggers:
  - name: hello
    type: http
    source: /hello
