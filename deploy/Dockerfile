# Build from the repository's root: docker build -f deploy/Dockerfile -t everwarm .
# everwarm.yaml needs `listen: ${LISTEN}`, and the same with ${GATEWAY_LISTEN} under `gateway`,
# or the ports answer only inside the container.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X github.com/everwarm/everwarm/pkg/cli.version=${VERSION}" -o /refresher ./cmd/refresher

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /refresher /refresher
USER 65532:65532
ENV LISTEN=0.0.0.0:9464 GATEWAY_LISTEN=0.0.0.0:8480
EXPOSE 9464 8480
WORKDIR /etc/everwarm
ENTRYPOINT ["/refresher"]
CMD ["run"]
