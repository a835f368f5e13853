# From the top of the repository, after `cargo build --release`:
#   docker build --file deploy/Dockerfile --tag slotwise .
# The base needs a shell, and a glibc no older than the one that the binary was built with. Jobs run in it too.
ARG BASE=debian:stable-slim
FROM ${BASE}
ARG BINARY=target/release/slotwise
COPY ${BINARY} /usr/local/bin/slotwise
EXPOSE 7400 7401
ENTRYPOINT ["slotwise"]
