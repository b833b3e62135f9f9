# One image for the master, the workers and the client. From the repository's root:
#     docker build -f deploy/Dockerfile -t asyncmr .
# A job's own packages go in deploy/requirements.txt.
ARG BASE=python:3.15-slim

FROM ${BASE} AS build
RUN python -m venv /opt/asyncmr
COPY . /src
RUN /opt/asyncmr/bin/pip install --no-cache-dir \
    '/src[cloud]' --requirement /src/deploy/requirements.txt

FROM ${BASE}
COPY --from=build /opt/asyncmr /opt/asyncmr
# Compose runs the image as the host's user, whose id is not known here, so anybody may write /state.
RUN useradd --uid 10001 --no-create-home asyncmr && install -d -m 1777 /state
ENV PATH=/opt/asyncmr/bin:$PATH \
    HOME=/tmp \
    PYTHONUNBUFFERED=1 \
    ASYNCMR_HOST=0.0.0.0 \
    ASYNCMR_STATE_DIR=/state/master
USER 10001:10001
EXPOSE 7420 7421
# With no shell in between, SIGTERM reaches the worker.
CMD ["python", "-m", "asyncmr.worker", "--port", "7421"]
