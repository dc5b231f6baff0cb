# A fleet on one machine. See docs/guides/deploying.md.
name: cute-aot

x-aot: &aot
  AOT_BROKER: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD to letters and digits}@redis:6379/0
  AOT_STORE: s3://kernels/main
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: aot
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET}
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
    restart: unless-stopped

  # Its other ports take requests with no credentials, and its S3 port cannot be opened without
  # one of them. So it has no network, and `s3` forwards to its socket.
  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    network_mode: none
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -s3
      - -s3.localSocket=/data/s3.sock
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: aot
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET}
    volumes: ["s3:/data"]
    restart: unless-stopped

  s3:
    image: haproxy:3.2-alpine
    command: [haproxy, -f, /etc/s3-proxy.cfg]
    # The user of SeaweedFS's image, who owns the socket.
    user: "1000:1000"
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data:ro", "./s3-proxy.cfg:/etc/s3-proxy.cfg:ro"]
    read_only: true
    cap_drop: [ALL]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s
    depends_on: [seaweedfs]
    restart: unless-stopped

  bucket:
    build: &client-image {context: .., dockerfile: deploy/Dockerfile.client}
    entrypoint:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "kernels" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="kernels")
    environment: *aot
    depends_on:
      s3: {condition: service_healthy}

  worker: &worker
    build: {context: .., dockerfile: deploy/Dockerfile.worker}
    command: [--jobs, "2"]
    environment: *aot
    deploy: {replicas: 2}
    init: true
    read_only: true
    tmpfs: ["/tmp:exec"]
    cap_drop: [ALL]
    # A drain waits for the running compiles, which may take their whole time limit.
    stop_grace_period: 11m
    depends_on:
      redis: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    restart: unless-stopped

  # docker compose up --detach --build triton
  triton:
    <<: *worker
    build: {context: .., dockerfile: deploy/Dockerfile.triton}
    profiles: [triton]
    deploy: {replicas: 1}

  # docker compose run --rm client build .
  client:
    build: *client-image
    profiles: [client]
    environment: *aot
    volumes: ["${MANIFESTS:-../manifests}:/project:ro"]

volumes:
  redis:
  s3:
