# Two CPU servers behind a Service. docs/operating.md explains the probes and the grace period, and
# has the changes for a GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: relight
  labels:
    app.kubernetes.io/name: relight
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: relight
  template:
    metadata:
      labels:
        app.kubernetes.io/name: relight
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # The preStop sleep, --shutdown-timeout, and time to write the last replies.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: relight
          image: relight  # Push your build of deploy/docker/cpu.Dockerfile, and name it here.
          args:
            - HuggingFaceTB/SmolLM2-135M-Instruct
            - --shutdown-timeout=25
            - --crash-report-dir=/cache/crash-reports
          env:
            - name: RELIGHT_HOST
              value: 0.0.0.0
          envFrom:
            # It may hold HF_TOKEN and VLLM_API_KEY.
            - secretRef:
                name: relight
                optional: true
          ports:
            - name: http
              containerPort: 8000
          # Relight sizes its threads and its KV cache to these limits.
          resources:
            limits:
              cpu: "4"
              memory: 8Gi
          # Half an hour to download and load the model.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 900
          # It passes during a recovery: restarting the container would lose the open requests.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # It fails once a recovery has lasted 2 s, and during a drain.
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 1
          lifecycle:
            # A draining server refuses new requests, so let the Service stop sending them first.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /cache
      volumes:
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: relight
  labels:
    app.kubernetes.io/name: relight
spec:
  selector:
    app.kubernetes.io/name: relight
  ports:
    - name: http
      port: 8000
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: relight
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: relight
