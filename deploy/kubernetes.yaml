# Snowshed beside an application that listens on port 9000. See docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: snowshed
data:
  gateway.yaml: |
    listen: ":8080"
    admin: {listen: ":9090", token: "${ADMIN_TOKEN}"}
    redis: {url: "${REDIS_URL}"}
    trusted_proxies: [] # your ingress's addresses, such as 10.42.0.0/16
    backends:
      app: {url: "http://127.0.0.1:9000", adaptive: {}, queue: {}, breaker: {}}
    routes:
      - {match: "/*", backend: app}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 3
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: app
          image: your-application
          # Not a readiness check that asks the database: an outage would take
          # every pod out of the Service, and their stale copies with them.
          startupProbe:
            tcpSocket: {port: 9000}
            periodSeconds: 2
            failureThreshold: 150
          lifecycle:
            preStop:
              sleep: {seconds: 15} # the proxy's drain delay and drain timeout
        # Not an init container, which Kubernetes would stop after the application that it needs.
        - name: snowshed
          image: your-registry/snowshed
          args: [serve, --config=/etc/snowshed/gateway.yaml, --log-format=json, --drain-delay=5s, --drain-timeout=10s]
          envFrom:
            - secretRef: {name: snowshed}
          env:
            - {name: GOMEMLIMIT, value: 400MiB}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: snowshed, mountPath: /etc/snowshed, readOnly: true} # with subPath it would never be updated
      volumes:
        - name: snowshed
          configMap: {name: snowshed}
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector: {app: app}
  ports:
    - {name: http, port: 80, targetPort: http}
