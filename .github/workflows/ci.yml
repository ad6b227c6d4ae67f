# Untested: this workflow has never run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # .ci/run needs Debian and root. This image is Debian with the Python that .python-version names.
    container: python:3.14-trixie
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      # The reference photos are other people's work, so the runner lacks them. Their tests then skip.
      - run: bash .ci/run
        env:
          SKIP_REFERENCE_PHOTOS: "1"
