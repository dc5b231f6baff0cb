# Needs KEDA. Replace the list's name with the output of `aot-worker --print-queue` in your image,
# and the namespace in the address with yours.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: aot-redis
spec:
  secretTargetRef:
    - {parameter: password, name: aot, key: REDIS_PASSWORD}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: aot-worker-cpu
spec:
  scaleTargetRef: {name: aot-worker-cpu}
  # A client learns the toolchain from a live worker, so one must always run.
  minReplicaCount: 1
  maxReplicaCount: 16
  pollingInterval: 10
  triggers:
    - type: redis
      metadata:
        address: aot-redis.aot.svc:6379
        listName: "aot.000000000000:1"
        # A busy client keeps about 14 jobs waiting for each worker of 8 slots.
        listLength: "4"
      authenticationRef: {name: aot-redis}
