# From the top of the repository: docker build -f deploy/Dockerfile -t ebb .
# The build needs no shell, and no network if there is a vendor directory.
ARG GO_IMAGE=golang:1.26
FROM ${GO_IMAGE} AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY . .
RUN ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", "/out/", "./cmd/ebb", "./internal/rootfs"]
RUN ["/out/rootfs", "/rootfs"]

FROM scratch
COPY --from=build /rootfs /
COPY --from=build /out/ebb /ebb
USER 65532:65532
ENV PATH=/
ENTRYPOINT ["/ebb"]
