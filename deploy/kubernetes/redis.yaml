apiVersion: v1
kind: Service
metadata:
  name: aot-redis
spec:
  selector: {app: aot-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: aot-redis
spec:
  serviceName: aot-redis
  replicas: 1
  selector:
    matchLabels: {app: aot-redis}
  template:
    metadata:
      labels: {app: aot-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8
          args: [redis-server, --appendonly, "yes", --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: aot, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
          livenessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
# Whoever reaches Redis with its password can run code on the workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aot-redis
spec:
  podSelector:
    matchLabels: {app: aot-redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {aot-broker-access: "true"}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: keda}
      ports:
        - {port: 6379}
