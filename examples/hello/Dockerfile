# The executable is static and compiled beforehand (see func.yaml), so the build pulls nothing.
FROM scratch
COPY hello /hello
ENTRYPOINT ["/hello"]
