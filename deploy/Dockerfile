# Untried: this has not been built on a Docker engine. From the repository's root:
#   docker build -f deploy/Dockerfile -t berth .

# It has the C compiler, make, pkg-config and OpenSSL's headers.
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path host --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home berth
COPY --from=build /installed/bin/berth /usr/local/bin/berth
USER 10001
WORKDIR /srv/berth
EXPOSE 9464
ENTRYPOINT ["berth"]
CMD ["run"]
