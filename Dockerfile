FROM python:3.11-slim AS build
# Which extras to install: see docs/deployment.md.
ARG EXTRAS=knowledge,mcp,qdrant,redis,tracing
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/rienda && /opt/rienda/bin/pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/rienda /opt/rienda
RUN useradd --uid 10001 --create-home --home-dir /data rienda \
    && mkdir /etc/rienda \
    && echo 'data_dir: /data/rienda' > /etc/rienda/rienda.yaml
ENV PATH=/opt/rienda/bin:$PATH RIENDA_CONFIG=/etc/rienda/rienda.yaml PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 4100
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4100); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
# No shell in between, so that SIGTERM reaches Rienda and open streams drain.
ENTRYPOINT ["rienda"]
CMD ["serve", "--host", "0.0.0.0"]
