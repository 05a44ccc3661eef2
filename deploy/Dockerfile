# Untested: the project's tests have no container engine. Build from the repository's root:
#   docker build -f deploy/Dockerfile -t lockstep .
FROM debian:12-slim AS build
COPY deploy/install-packages deploy/packages.txt /source/deploy/
RUN /source/deploy/install-packages
COPY . /source
RUN cp "$(/source/deploy/build-deb /build)" /lockstep.deb

FROM debian:12-slim
COPY --from=build /lockstep.deb /
RUN apt-get update && apt-get install -y --no-install-recommends /lockstep.deb curl \
    && rm -rf /lockstep.deb /var/lib/apt/lists/*
USER lockstep
ENV LOCKSTEP_DATA=/var/lib/lockstep LOCKSTEP_LISTEN=0.0.0.0:8080
VOLUME /var/lib/lockstep
EXPOSE 8080
HEALTHCHECK CMD ["curl", "-fsS", "http://127.0.0.1:8080/healthz"]
ENTRYPOINT ["lockstep"]
CMD ["serve"]
