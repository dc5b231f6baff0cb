# A pod that loads a release from an image volume, with no bucket and no credentials.
# See docs/guides/packaging.md.
apiVersion: v1
kind: Pod
metadata:
  name: aot-serving
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  volumes:
    - name: kernels
      image:
        # Put the digest that `aot export --oci` printed after the name, as in `@sha256:...`.
        reference: registry.example.com/kernels:prod
        pullPolicy: Always
  containers:
    - name: server
      # Replace the image and the command with your server's. It needs cute-aot and libcudart.
      image: cute-aot-worker:0.5.0
      command: [python, -c, "import aot; kernels = aot.open('prod'); kernels.preload(); print(kernels)"]
      env:
        - {name: AOT_STORE, value: /kernels}
      volumeMounts:
        - {name: kernels, mountPath: /kernels, readOnly: true}
      resources:
        limits: {memory: 4Gi, nvidia.com/gpu: 1}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
