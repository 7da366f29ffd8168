# Some clusters, such as GKE's, admit a pod of this priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: critical-pods
  namespace: ebb
spec:
  hard: {pods: "10"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
---
# ebb runs in one pod. Its state is on a volume, so a drain of its own node continues after the pod has moved.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ebb
  namespace: ebb
spec:
  replicas: 1
  selector:
    matchLabels: {app: ebb}
  template:
    metadata:
      labels:
        app: ebb
        app.kubernetes.io/part-of: ebb # A pod with this label leaves a node last.
    spec:
      serviceAccountName: ebb
      # Otherwise a Service named ebb would set EBB_ variables, which ebb would read as flags.
      enableServiceLinks: false
      # If the other nodes are full, this pod preempts another, because only ebb can finish the drain of its own node.
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ebb
          image: ebb
          imagePullPolicy: IfNotPresent
          args: [serve, --cluster, kubernetes]
          env:
            - {name: EBB_DATA, value: /var/lib/ebb}
            - {name: EBB_SECRETS, value: /var/lib/ebb/secrets}
            - {name: EBB_LISTEN, value: ":4222"}
            - {name: EBB_HTTP, value: ":8080"}
            - name: EBB_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/ebb}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
# Other services reach it at nats://ebb.ebb:4222.
apiVersion: v1
kind: Service
metadata:
  name: ebb
  namespace: ebb
spec:
  selector: {app: ebb}
  # The Service stays reachable while ebb is not ready, so that requests can be stored and status can say what is wrong.
  publishNotReadyAddresses: true
  ports:
    - {name: nats, port: 4222}
    - {name: http, port: 8080}
