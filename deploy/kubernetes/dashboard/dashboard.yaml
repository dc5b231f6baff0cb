# Bind this to the dashboard's role in bucket-policy.json, or put AWS keys in the secret
# `aot-dashboard`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aot-dashboard
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: aot-dashboard
spec:
  selector: {app: aot-dashboard}
  ports:
    - {name: http, port: 8780}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aot-dashboard
spec:
  # Each replica would export the whole fleet's figures, so sums over them would count twice.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: aot-dashboard}
  template:
    metadata:
      labels: {app: aot-dashboard, aot-broker-access: "true"}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8780"}
    spec:
      serviceAccountName: aot-dashboard
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dashboard
          image: cute-aot-dashboard:0.5.0
          # Behind `kubectl port-forward` a browser reaches it, so it must check the Host header.
          args:
            - --allow-host=$(POD_IP)
            - --allow-host=aot-dashboard
            - --allow-host=aot-dashboard.aot.svc
          envFrom:
            - configMapRef: {name: aot}
            - secretRef: {name: aot-dashboard, optional: true}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: aot, key: REDIS_PASSWORD}
            - name: METRICS_PASSWORD
              valueFrom:
                secretKeyRef: {name: aot-metrics, key: METRICS_PASSWORD}
            - {name: AOT_BROKER, value: "redis://:$(REDIS_PASSWORD)@aot-redis:6379/0"}
            - {name: AOT_METRICS_URL, value: "redis://:$(METRICS_PASSWORD)@aot-metrics:6379/0"}
          ports:
            - {name: http, containerPort: 8780}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# It has no authentication, so only your proxy and Prometheus may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aot-dashboard
spec:
  podSelector:
    matchLabels: {app: aot-dashboard}
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {aot-dashboard-access: "true"}
      ports:
        - {port: 8780}
