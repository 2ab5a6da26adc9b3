# Sourced by the scripts that build the specs' images, from the folder that holds their sources.

# cached_image NAME COMMAND: prints NAME:HASH, where HASH covers the folder's files. If the engine lacks that
# image, `fill ROOT` lays it out and it is imported, with COMMAND (a JSON list) as its command.
cached_image() {
  image=$1:$(find . -maxdepth 1 -type f | LC_ALL=C sort | xargs cat | sha256sum | cut -c1-12)
  exec 9<. # specs run side by side, and a second import would move the tag under the first
  flock 9
  if ! docker image inspect "$image" >/dev/null 2>&1; then
    root=$(mktemp -d)
    trap 'rm -rf "$root"' EXIT
    fill "$root" >&2
    chmod -R a+rX "$root"
    tar -C "$root" -c . | docker import --change "CMD $2" - "$image" >/dev/null
  fi
  echo "$image"
}
