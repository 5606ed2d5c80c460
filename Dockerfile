ARG BUILD_IMAGE=golang:1.26
ARG RUNTIME_IMAGE=gcr.io/distroless/static:nonroot

# The compiler runs natively and cross-compiles, so a multi-arch build needs no emulation.
FROM --platform=$BUILDPLATFORM $BUILD_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN --mount=type=cache,target=/go/pkg/mod go mod download
COPY *.go ./
COPY api api
COPY internal internal
ARG TARGETOS TARGETARCH
ARG VERSION=devel
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/capi-interlock/interlock/internal/lib/version.release=$VERSION" -o /manager .

FROM $RUNTIME_IMAGE
LABEL org.opencontainers.image.source=https://github.com/capi-interlock/interlock
COPY --from=build /manager /manager
USER 65532:65532
ENTRYPOINT ["/manager"]
