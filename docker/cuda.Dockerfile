# From the repository's root: docker build -f docker/cuda.Dockerfile -t hotrow:cuda .
FROM mambaorg/micromamba:2.3.2 AS micromamba

FROM nvidia/cuda:13.0.1-devel-ubuntu24.04 AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
ENV PKG_CONFIG_PATH=/opt/ucx/lib/pkgconfig
RUN scripts/install-ucx /opt/ucx \
    && scripts/build release -DHOTROW_CUDA=ON \
    && docker/stage release /opt/hotrow

FROM nvidia/cuda:13.0.1-runtime-ubuntu24.04
COPY --from=build /opt/ucx /opt/ucx
COPY --from=build /opt/hotrow /opt/hotrow
RUN /opt/hotrow/install-packages
ENV PATH=/opt/hotrow/bin:$PATH
USER 1000
ENTRYPOINT ["hotrow"]
