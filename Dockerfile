# The provider and the operator's commands. The agent belongs on the host: install its package.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=0.0.0
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X drover/internal/cli.Version=$VERSION" -o /out/drover ./cmd/drover \
    && scripts/notices ./cmd/drover >/out/THIRD-PARTY.txt \
    && install -d -m 1777 /out/root/tmp \
    && install -d -m 700 -o 65532 -g 65532 /out/root/var/lib/drover

FROM scratch
COPY --from=build /out/root/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/drover /usr/bin/drover
COPY --from=build /src/LICENSE /out/THIRD-PARTY.txt /usr/share/doc/drover/
USER 65532:65532
ENV PATH=/usr/bin STATE_DIRECTORY=/var/lib/drover
VOLUME /var/lib/drover
EXPOSE 9000 9090
ENTRYPOINT ["/usr/bin/drover"]
CMD ["provider"]
