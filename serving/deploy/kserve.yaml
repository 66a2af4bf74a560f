# Needs KServe 0.16 or later, and the same Secret and claim as kubernetes.yaml. KServe's stock Triton
# runtime is too old for these graphs and lacks Shortlist, so this brings its own.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: shortlist
spec:
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8002"
    prometheus.io/path: /metrics
  supportedModelFormats:
    - {name: shortlist, version: "1", autoSelect: true}
  protocolVersions: [grpc-v2]
  containers:
    - name: kserve-container
      image: shortlist:0.1.0 # as you pushed it
      args: [shortlist, serve, /mnt/models, --host=0.0.0.0, --port=9000]
      env:
        - name: SHORTLIST_TOKEN
          valueFrom:
            secretKeyRef: {name: shortlist, key: token}
      ports:
        - {name: h2c, containerPort: 9000, protocol: TCP}
      startupProbe:
        httpGet: {path: /ready, port: 8002}
        periodSeconds: 2
        failureThreshold: 330
      readinessProbe:
        httpGet: {path: /ready, port: 8002}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 2
      livenessProbe:
        httpGet: {path: /live, port: 8002}
        periodSeconds: 10
        timeoutSeconds: 5
      lifecycle:
        preStop: # until the pod has left DNS
          exec: {command: [sleep, "5"]}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: tmp
      emptyDir: {}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: shortlist
  annotations:
    # A plain Deployment and autoscaler, in which the probes may use a second port.
    serving.kserve.io/deploymentMode: Standard
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    scaleMetric: cpu
    scaleTarget: 60
    terminationGracePeriodSeconds: 45
    model:
      modelFormat: {name: shortlist}
      protocolVersion: grpc-v2
      runtime: shortlist
      storageUri: pvc://shortlist-models/
---
# KServe's own Service, shortlist-predictor, listens on port 80 behind a cluster IP, where each client would
# keep its one connection to one pod. This one is headless: call shortlist-grpc:9000.
apiVersion: v1
kind: Service
metadata:
  name: shortlist-grpc
spec:
  clusterIP: None
  selector: {serving.kserve.io/inferenceservice: shortlist, component: predictor}
  ports:
    - {name: grpc, port: 9000, targetPort: h2c, appProtocol: kubernetes.io/h2c}
