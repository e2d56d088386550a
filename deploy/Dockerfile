# One image runs the worker, the web inbox, the migration and OPA, so rules are deployed with their code.
# From the repository's root: docker build -f deploy/Dockerfile --build-arg APP=path/to/your/app .

FROM openpolicyagent/opa:1.17.0-static AS opa

FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY src src
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir --constraint requirements.lock ".[otlp]"
# A folder with app.py, its rules, and a requirements.txt if it needs more packages.
ARG APP=deploy/app
COPY ${APP} /app
RUN if [ -f /app/requirements.txt ]; then /venv/bin/pip install --no-cache-dir -r /app/requirements.txt; fi

FROM python:3.11-slim-bookworm
ENV PATH=/venv/bin:$PATH PYTHONUNBUFFERED=1 COUNTERFOIL_HOME=/tmp/counterfoil
RUN useradd --uid 10001 --no-create-home --home-dir /tmp counterfoil
COPY --from=opa /opa /usr/local/bin/opa
COPY --from=build /venv /venv
COPY --from=build /app /app
COPY deploy/opa /policy/access
WORKDIR /app
# A rule that does not fit the app's tools fails the build.
RUN counterfoil policy bundle app.py --out /policy/bundle.tar.gz
USER 10001:10001
CMD ["counterfoil", "worker", "app.py"]
