# One image for the operator and the brokers. Dependencies come first, so a source change only compiles.
# Node is pinned, since 24.17 and 24.18 refuse IPv6 addresses in certificates, such as an API server's.
# With --build-arg NODE_VERSION=24, the bases are node:24-bookworm and node:24-bookworm-slim.
ARG NODE_VERSION=24.16.0

FROM node:${NODE_VERSION}-bookworm AS dependencies
WORKDIR /app
COPY package.json package-lock.json .npmrc ./
# `prepare` would compile the source, which is not here yet. Dependencies' own scripts must run: zstd-napi builds.
RUN npm pkg delete scripts.prepare && npm ci --no-audit --no-fund

FROM dependencies AS runtime-dependencies
RUN npm prune --omit=dev --no-audit --no-fund \
  && find node_modules/aws-crt/dist/bin -type f ! -path "*/linux-$(node -p process.arch)-glibc/*" -delete \
  && find node_modules -type f \( -name '*.map' -o -name '*.d.ts' -o -name '*.o' -o -name '*.a' \) -delete

FROM dependencies AS build
COPY . .
RUN npm run build -- --declaration false && rm dist/.tsbuildinfo

FROM node:${NODE_VERSION}-bookworm-slim
WORKDIR /app
RUN ln -s /app/dist/cli/bin.cjs /usr/local/bin/logtopic
COPY --from=runtime-dependencies /app/node_modules node_modules
# Any user id can read everything, whatever the umask of the checkout was.
COPY --chmod=644 package.json LICENSE ./
COPY --from=build --chmod=755 /app/dist dist
ENV NODE_ENV=production
# A number, so that Kubernetes can check runAsNonRoot.
USER 1000:1000
EXPOSE 9480 9481
ENTRYPOINT ["node", "/app/dist/cli/bin.cjs"]
CMD ["--help"]
