# ballast with the tools of the chaos helper. Build it from the project's root:
#   docker build -f deploy/Dockerfile -t ballast .
# This file is untried: no image has been built from it.
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /ballast .

FROM debian:12-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates iproute2 nftables stress-ng \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /ballast /usr/local/bin/ballast
USER 65534
ENTRYPOINT ["ballast"]
