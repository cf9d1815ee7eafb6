# On a tag such as v0.1.0: build and smoke-test both images, and publish them to this repository's
# container registry as 0.1.0-cpu and 0.1.0-gpu. A final release also moves the tags cpu and gpu.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        target: [cpu, gpu]
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Check that the tag is the package's version
        run: grep --fixed-strings --line-regexp "version = ${GITHUB_REF_NAME#v}" setup.cfg

      - name: Build and smoke-test
        run: >-
          scripts/image.sh "$TARGET"
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"

      - name: Publish
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          version=${GITHUB_REF_NAME#v}
          tags=("$version-$TARGET")
          if [[ $version =~ ^[0-9.]+$ ]]; then tags+=("$TARGET"); fi
          for tag in "${tags[@]}"; do
            docker tag "pointpillars:$TARGET" "ghcr.io/${GITHUB_REPOSITORY,,}:$tag"
            docker push "ghcr.io/${GITHUB_REPOSITORY,,}:$tag"
          done
