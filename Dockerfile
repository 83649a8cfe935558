# Redrive without a handler. Extend it as examples/procurement/Dockerfile does.
ARG PYTHON_VERSION=3.13

FROM python:${PYTHON_VERSION}-slim AS build
# Optional parts, separated by commas, such as protobuf.
ARG EXTRAS=""
COPY pyproject.toml README.md /src/
COPY consumer /src/consumer
RUN python -m venv /opt/redrive \
    && /opt/redrive/bin/pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}"

FROM python:${PYTHON_VERSION}-slim
# A new named volume takes the owner of the directory that it covers.
RUN groupadd --gid 10001 redrive \
    && useradd --uid 10001 --gid 10001 --no-create-home redrive \
    && install -d -o 10001 -g 10001 /app/spool
COPY --from=build /opt/redrive /opt/redrive
ENV PATH=/opt/redrive/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /app
# By number, because Kubernetes cannot tell from a name that the user is not root.
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["redrive"]
CMD ["run"]
