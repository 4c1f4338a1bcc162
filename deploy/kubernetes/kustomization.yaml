# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - agent.yaml
# A changed Caddyfile gets a new name, which restarts the pod.
configMapGenerator:
  - name: agent-gateway
    files:
      - Caddyfile
# Name your own two images here.
images:
  - name: agent
    newName: registry.example.com/agent
    newTag: "1"
  - name: caddy-a2a
    newName: registry.example.com/caddy-a2a
    newTag: "1"
