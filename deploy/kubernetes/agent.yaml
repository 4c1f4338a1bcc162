apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  # Only one process can open the file of task ownership. For more replicas, use Redis.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: agent
  template:
    metadata:
      labels:
        app: agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9180"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or the Service would set AGENT_PORT in the agent's environment
      securityContext:
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: agent
          # The agent must listen on loopback only, or other pods could go past the gateway.
          # Replace these arguments with those that tell your agent so.
          args: ["-listen", "127.0.0.1:9000"]
          readinessProbe:
            httpGet:
              path: /agent
              port: 9180
          # The agent outlasts the gateway's grace_period, so that calls under way can finish.
          lifecycle:
            preStop:
              sleep:
                seconds: 12
          securityContext:
            runAsNonRoot: true # its image needs a numeric USER
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
        - name: gateway
          image: caddy-a2a
          ports:
            - name: a2a
              containerPort: 8080
            - name: metrics
              containerPort: 9180
          readinessProbe:
            httpGet:
              path: /.well-known/agent-card.json
              port: 8080
          livenessProbe:
            httpGet:
              path: /alive
              port: 9180
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 768Mi # three times max_buffered
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/caddy/Caddyfile
              subPath: Caddyfile
            # Without subPath, a changed secret reaches the running gateway.
            - name: secrets
              mountPath: /etc/caddy/secrets
            - name: data
              mountPath: /data
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: agent-gateway
        - name: secrets
          secret:
            secretName: agent-gateway
            defaultMode: 0440
        - name: data
          persistentVolumeClaim:
            claimName: agent-gateway
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agent-gateway
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector:
    app: agent
  ports:
    - name: a2a
      port: 8080
      targetPort: a2a
