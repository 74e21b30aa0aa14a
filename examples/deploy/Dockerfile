# From the repository's root: docker build -f examples/deploy/Dockerfile -t ipni-usher:0.3.0 .

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# Many publishers are served over HTTPS.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10000 -g 10000 /var/lib/usher
COPY --from=build /installed/bin/usher /usr/local/bin/usher
USER 10000:10000
ENTRYPOINT ["usher"]
