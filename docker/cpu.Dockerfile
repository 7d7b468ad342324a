# From the repository's root: docker build -f docker/cpu.Dockerfile -t hotrow:cpu .
FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN scripts/build cpu && docker/stage cpu /opt/hotrow

FROM debian:12-slim
COPY --from=build /opt/hotrow /opt/hotrow
RUN /opt/hotrow/install-packages
ENV PATH=/opt/hotrow/bin:$PATH
USER 1000
ENTRYPOINT ["hotrow"]
