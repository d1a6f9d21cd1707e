# To release, set the version in pyproject.toml and run this workflow on that commit. It makes the tags itself, on a
# commit that is on no branch and whose action.yml runs the published image. Branches and forks build the Dockerfile.
name: Release

on: workflow_dispatch

permissions: {}

concurrency: release

jobs:
  ci:
    uses: ./.github/workflows/ci.yml
    permissions:
      contents: read
      actions: read
      pull-requests: read

  release:
    needs: ci
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # the tags and the release
      packages: write # the image
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0 # with the tags
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"

      - id: version
        name: Read the version
        run: |
          tag="v$(python -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')"
          if git show-ref --quiet --verify "refs/tags/$tag"; then
            echo "::error::$tag is released already; raise the version in pyproject.toml."
            exit 1
          fi
          echo "tag=$tag" >> "$GITHUB_OUTPUT"

      - name: Build the package
        run: |
          pip install build
          python -m build

      - id: image
        name: Build and push the image, for both kinds of Linux runner
        run: |
          sudo apt-get update && sudo apt-get install --yes qemu-user-static
          name="ghcr.io/${GITHUB_REPOSITORY,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker buildx create --use
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$name:$TAG" --tag "$name:${TAG%%.*}" \
            --push --metadata-file "$RUNNER_TEMP/image.json" .
          docker logout ghcr.io
          echo "pinned=$name@$(jq --raw-output '."containerimage.digest"' "$RUNNER_TEMP/image.json")" >> "$GITHUB_OUTPUT"
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ steps.version.outputs.tag }}

      # A new package is private. Make it public in its settings, and run this workflow again.
      - name: Check that anyone can run the image
        run: test "$(docker run --rm "$IMAGE" --version)" = "ciel-eval ${TAG#v}"
        env:
          IMAGE: ${{ steps.image.outputs.pinned }}
          TAG: ${{ steps.version.outputs.tag }}

      # The major tag moves last, as every user's next job takes it.
      - name: Tag and publish the release
        run: |
          .github/pin-image "$IMAGE"
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Run the published image in $TAG" action.yml
          gh auth setup-git
          git push origin "HEAD:refs/tags/$TAG"
          gh release create "$TAG" dist/* --verify-tag --generate-notes
          git push --force origin "HEAD:refs/tags/${TAG%%.*}"
        env:
          GH_TOKEN: ${{ github.token }}
          IMAGE: ${{ steps.image.outputs.pinned }}
          TAG: ${{ steps.version.outputs.tag }}
