FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN make build VERSION="$VERSION"

# The binary is static. It needs only root certificates for TLS.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/rabbit-qps /rabbit-qps
USER 65532:65532
ENTRYPOINT ["/rabbit-qps"]
CMD ["start"]
