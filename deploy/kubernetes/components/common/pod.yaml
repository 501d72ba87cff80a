apiVersion: apps/v1
kind: Deployment # the patch applies to a StatefulSet too
metadata:
  name: eddywatch
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Time to finish the window in hand, commit it and write a checkpoint.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise every mount would open the checkpoints to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: eddywatch
          image: eddywatch:0.1.0
          envFrom:
            - configMapRef: {name: eddywatch}
            - secretRef: {name: eddywatch, optional: true}
          env:
            # torch would start a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: metrics, containerPort: 9464}
          resources:
            # The storage is /tmp: a refit's records, and a checkpoint on its way to an object store.
            requests: {cpu: 2, memory: 12Gi, ephemeral-storage: 5Gi}
            limits: {memory: 12Gi}
          # Not /ready: a replay or a missing topic may take long, and a restart would not help.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          # Two minutes, so that Prometheus sees a stall before the restart.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 8
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /var/lib/eddywatch}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: eddywatch}
        - name: tmp
          emptyDir: {}
