# This image holds Redrive without a handler. examples/procurement/Dockerfile shows how to add one.
ARG PYTHON_VERSION=3.13

FROM python:${PYTHON_VERSION}-slim AS build
# The package's extras to install, separated by commas. Example: protobuf.
ARG EXTRAS=""
COPY pyproject.toml README.md /src/
COPY consumer /src/consumer
RUN python -m venv /opt/redrive \
    && /opt/redrive/bin/pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}"

FROM python:${PYTHON_VERSION}-slim
# A new named volume gets the owner of the directory that it is mounted on, so the user must own /app/spool.
RUN groupadd --gid 10001 redrive \
    && useradd --uid 10001 --gid 10001 --no-create-home redrive \
    && install -d -o 10001 -g 10001 /app/spool
COPY --from=build /opt/redrive /opt/redrive
ENV PATH=/opt/redrive/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /app
# The user is numeric, because Kubernetes cannot verify that a named user is not root.
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["redrive"]
CMD ["run"]
