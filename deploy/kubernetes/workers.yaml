apiVersion: v1
kind: ConfigMap
metadata:
  name: aot
data:
  AOT_STORE: s3://kernels/main
  AWS_DEFAULT_REGION: us-east-1
---
# Bind this to the worker's role in bucket-policy.json, or put AWS keys in the secret `aot`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aot-worker
automountServiceAccountToken: false
---
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: aot-worker-cpu
    spec:
      selector:
        matchLabels: {app: aot-worker, pool: cpu}
      template:
        metadata:
          labels: {app: aot-worker, pool: cpu, aot-broker-access: "true"}
        spec: &pod
          serviceAccountName: aot-worker
          # A drain waits for the running compiles, which may take their whole time limit.
          terminationGracePeriodSeconds: 660
          # The pause container then reaps what a killed compile leaves behind.
          shareProcessNamespace: true
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: scratch, emptyDir: {sizeLimit: 10Gi}}
          containers:
            - &worker
              name: worker
              image: cute-aot-worker:0.5.0
              args: [--jobs, "8"]
              envFrom:
                - configMapRef: {name: aot}
                - secretRef: {name: aot}
              env:
                - &broker {name: AOT_BROKER, value: "redis://:$(REDIS_PASSWORD)@aot-redis:6379/0"}
              resources:
                requests: {cpu: "8", memory: 8Gi}
                limits: {memory: 24Gi}
              startupProbe:
                exec: {command: [aot-worker, --health, alive]}
                periodSeconds: 5
                timeoutSeconds: 10
                failureThreshold: 60
              livenessProbe:
                exec: {command: [aot-worker, --health, alive]}
                periodSeconds: 30
                timeoutSeconds: 10
              readinessProbe:
                exec: {command: [aot-worker, --health, ready]}
                periodSeconds: 15
                timeoutSeconds: 10
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: scratch, mountPath: /tmp}

  # Uses the spare cores of GPU nodes. It asks for no GPU, so it takes none from their jobs.
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: aot-worker-gpu
    spec:
      selector:
        matchLabels: {app: aot-worker, pool: gpu}
      template:
        metadata:
          labels: {app: aot-worker, pool: gpu, aot-broker-access: "true"}
        spec:
          <<: *pod
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                # Either label will do: that of NVIDIA's GPU operator, or GKE's.
                nodeSelectorTerms:
                  - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
                  - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - <<: *worker
              args: [--jobs, "4"]
              env:
                - *broker
                - {name: CUDA_VISIBLE_DEVICES, value: ""}
              resources:
                requests: {cpu: 500m, memory: 4Gi}
                limits: {cpu: "4", memory: 16Gi}

  # Builds recorded Triton kernels, and has no CuTe DSL. Set `replicas`.
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: aot-worker-triton
    spec:
      replicas: 0
      selector:
        matchLabels: {app: aot-worker, pool: triton}
      template:
        metadata:
          labels: {app: aot-worker, pool: triton, aot-broker-access: "true"}
        spec:
          <<: *pod
          containers:
            - <<: *worker
              image: cute-aot-triton:0.5.0

  # Verifies and tunes. Each pod holds a GPU, so that nothing disturbs its timings. Set `replicas`.
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: aot-worker-measure
    spec:
      replicas: 0
      selector:
        matchLabels: {app: aot-worker, pool: measure}
      template:
        metadata:
          labels: {app: aot-worker, pool: measure, aot-broker-access: "true"}
        spec:
          <<: *pod
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - <<: *worker
              args: [--measure-only]
              # With no driver a worker still takes host jobs, and this one would hold a GPU unused.
              startupProbe:
                exec:
                  command:
                    - sh
                    - -c
                    - >-
                      python -c 'import ctypes, sys; sys.exit(ctypes.CDLL("libcuda.so.1").cuInit(0) != 0)'
                      && aot-worker --health alive
                periodSeconds: 5
                timeoutSeconds: 30
                failureThreshold: 60
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 32Gi, nvidia.com/gpu: 1}
