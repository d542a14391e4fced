# From the top of the checkout: docker build --file deploy/Dockerfile --tag faceline:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY constraints.txt LICENSE pyproject.toml README.md ./
COPY common common
COPY workers workers
RUN python -m venv /opt/faceline \
    && /opt/faceline/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --no-log-init --uid 10001 --user-group --create-home --home-dir /var/lib/faceline faceline
COPY --from=build /opt/faceline /opt/faceline
# The installation is read-only to this user, so Numba's compiled code goes to the home with the other caches.
ENV PATH=/opt/faceline/bin:$PATH \
    HOME=/var/lib/faceline \
    FACELINE_HOME=/var/lib/faceline \
    NUMBA_CACHE_DIR=/var/lib/faceline/numba
USER 10001:10001
WORKDIR /var/lib/faceline
EXPOSE 8787
ENTRYPOINT ["faceline"]
CMD ["--help"]
