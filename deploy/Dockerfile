# From the repository's root: docker build -f deploy/Dockerfile -t snowshed .
FROM golang:1.26 AS build
ENV CGO_ENABLED=0 GOWORK=off
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -o /snowshed ./cmd/snowshed

# The binary has its time zones built in. The certificates are for a Redis or a backend with TLS.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /snowshed /snowshed
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["/snowshed"]
CMD ["serve", "--config", "/etc/snowshed/gateway.yaml"]
