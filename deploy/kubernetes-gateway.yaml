# The gateway, beside the refreshers of kubernetes.yaml, whose ConfigMap it shares:
#   kubectl create secret generic everwarm-gateway --from-env-file=gateway.env   # REDIS_URL and GATEWAY_TOKEN
# everwarm.yaml needs `listen: ${GATEWAY_LISTEN}` under `gateway`. Prometheus needs the token to scrape /metrics.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: everwarm-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: everwarm-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: everwarm-gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: everwarm:dev
          args: [gateway]
          envFrom:
            - secretRef: {name: everwarm-gateway}
          ports:
            - {name: http, containerPort: 8480}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          lifecycle:
            # The Service needs a moment to stop sending requests. This takes Kubernetes 1.30 or later.
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            # A gateway takes at most 700 MB, whatever its clients do.
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/everwarm, readOnly: true}
      volumes:
        - name: config
          configMap: {name: everwarm}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: everwarm-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: everwarm-gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: everwarm-gateway
spec:
  selector: {app.kubernetes.io/name: everwarm-gateway}
  ports:
    - {name: http, port: 80, targetPort: http}
