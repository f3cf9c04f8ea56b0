# A server on the CPU. From the root of the project:
#
#     docker build -f examples/deploy/Dockerfile -t edgesdk .
#     docker run -p 127.0.0.1:8080:8080 -e EDGESDK_TOKEN -v "$PWD/models:/models:ro" edgesdk
#
# Mount the folder and not the file, so that the server sees a new models/model.edge.
FROM python:3.12 AS build
COPY setup.py setup.cfg pyproject.toml README.md LICENSE /source/
COPY edgesdk /source/edgesdk
COPY converters /source/converters
COPY runtimes /source/runtimes
RUN python -m venv /opt/edgesdk && /opt/edgesdk/bin/pip install --no-cache-dir '/source[serve]'

FROM python:3.12-slim
COPY --from=build /opt/edgesdk /opt/edgesdk
RUN useradd --create-home edgesdk
USER edgesdk
EXPOSE 8080
ENTRYPOINT ["/opt/edgesdk/bin/edgesdk", "serve", "--host", "0.0.0.0"]
CMD ["/models/model.edge"]
