# Build from the root of the repository:
#   docker build -f deploy/docker/Dockerfile -t caddy-a2a .
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 bash xcaddy.sh

FROM alpine:3
# curl is for calling the admin API from inside the container.
RUN apk add --no-cache curl && adduser -D -H -u 10001 caddy && install -d -o caddy -g caddy -m 0700 /data
COPY --from=build /src/bin/caddy /usr/local/bin/caddy
COPY deploy/docker/Caddyfile /etc/caddy/Caddyfile

# The signing key and task ownership are kept in /data.
ENV XDG_DATA_HOME=/data XDG_CONFIG_HOME=/data
VOLUME /data
USER 10001:10001
EXPOSE 8080 9180
ENTRYPOINT ["caddy"]
CMD ["run", "--config", "/etc/caddy/Caddyfile"]
