# `enactor serve`, as an ordinary user. See docs/guides/deploy.md.

# Any image with a shell, and Python 3.11 or later with pip.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ARG EXTRAS=web,postgres
WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
# The optional secret `index` is a file of settings for pip and uv, such as a mirror's address.
RUN --mount=type=secret,id=index \
    set -ae; TMPDIR=/build; \
    if [ -f /run/secrets/index ]; then . /run/secrets/index; fi; \
    python3 -m pip install --quiet --constraint constraints.txt --target installer uv; \
    installer/bin/uv venv --quiet --python python3 /opt/enactor; \
    installer/bin/uv pip install --quiet --python /opt/enactor --link-mode copy \
        --constraint constraints.txt ".[${EXTRAS}]"; \
    python3 -c "import os; os.mkdir('home')"
# The user cannot write there, so each start would compile the modules again.
ARG COMPILE=yes
RUN if [ "${COMPILE}" = yes ]; then python3 -m compileall -qq -j 0 /opt/enactor/lib || true; fi

FROM ${BASE}
COPY --from=build /opt/enactor /opt/enactor
COPY --from=build --chown=10001:10001 /build/home /home/enactor
ENV PATH=/opt/enactor/bin:${PATH} HOME=/home/enactor
# Mount a folder here, with your tools and enactor.toml.
WORKDIR /app
USER 10001:10001
EXPOSE 8400
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s CMD ["python3", "-I", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8400); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["enactor"]
CMD ["serve", "--host", "0.0.0.0"]
