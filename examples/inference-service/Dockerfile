FROM debian:12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
COPY requirements.txt /tmp/
RUN pip install --break-system-packages --requirement /tmp/requirements.txt
ENV ORT_DISABLE_TELEMETRY=1
WORKDIR /app
COPY service.py .
CMD ["gunicorn", "--workers=2", "--no-control-socket", "service:app"]
