import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  CreateBucketCommand,
  DeleteObjectCommand,
  paginateListObjectsV2,
  PutObjectCommand,
  S3Client,
} from '@aws-sdk/client-s3';
import { freePorts } from './apache-kafka.ts';
import { program } from './programs.ts';

export const KEYS = { accessKeyId: 'AKIALOGTOPICTESTS', secretAccessKey: 'not-a-secret-but-must-never-show' };

export interface SeaweedOptions {
  /** Where its S3 port listens. The others stay on loopback. */
  host?: string;
  parentDir?: string;
  /** Files in PEM. With them, `secureEndpoint` is served too. */
  tls?: { cert: string; key: string };
}

export type Seaweed = Awaited<ReturnType<typeof startSeaweed>>;

/** Where a replica's own segments start. */
export const localStart = (folder: string) =>
  Math.min(...readdirSync(folder).flatMap((name) => (name.endsWith('.log') ? parseInt(name) : [])));

/** A real S3 server with the bucket `history`, which checks signatures. The caller must `stop` it. */
export async function startSeaweed({ host = '127.0.0.1', parentDir = tmpdir(), tls }: SeaweedOptions = {}) {
  const directory = mkdtempSync(join(parentDir, 'seaweed-'));
  const credentials = [{ accessKey: KEYS.accessKeyId, secretKey: KEYS.secretAccessKey }];
  const identities = [{ name: 'tests', credentials, actions: ['Admin', 'Read', 'Write', 'List'] }];
  writeFileSync(join(directory, 's3.json'), JSON.stringify({ identities }));
  const names = ['s3', 'master', 'volume', 'filer'].flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  const [securePort, ...ports] = await freePorts(names.length + 1);
  const args = [
    ...[
      '-logtostderr',
      'server',
      `-dir=${directory}`,
      '-ip=127.0.0.1',
      '-ip.bind=127.0.0.1',
      '-master.telemetry=false',
    ],
    ...[
      '-master.volumeSizeLimitMB=1024',
      '-volume.max=100',
      '-master.electionTimeout=300ms',
      '-master.heartbeatInterval=50ms',
    ],
    ...['-s3', `-s3.ip.bind=${host}`, `-s3.config=${join(directory, 's3.json')}`, '-s3.port.iceberg=0'],
    ...names.map((name, at) => `-${name}=${ports[at]}`),
    ...(tls ? [`-s3.port.https=${securePort}`, `-s3.cert.file=${tls.cert}`, `-s3.key.file=${tls.key}`] : []),
  ];
  const server = spawn(program('weed'), args, { cwd: directory, stdio: ['ignore', 'ignore', 'pipe'] });
  let output = '';
  server.stderr.on('data', (chunk) => (output = (output + String(chunk)).slice(-4000)));
  const exited = once(server, 'close');
  const abandon = () => server.kill('SIGKILL');
  process.once('exit', abandon);

  const endpoint = `http://${host}:${ports[0]}`;
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
  const client = new S3Client({
    endpoint,
    region: 'us-east-1',
    forcePathStyle: true,
    credentials: KEYS,
    requestChecksumCalculation: 'WHEN_REQUIRED',
  });
  const Bucket = 'history';
  const put = (Key: string, Body: Uint8Array | string) => client.send(new PutObjectCommand({ Bucket, Key, Body }));
  const isUp = async () => {
    await client.send(new CreateBucketCommand({ Bucket })).catch(() => undefined);
    return put('ready', 'x'.repeat(4096)).catch(() => undefined);
  };
  while (!(await isUp())) {
    if (server.exitCode !== null) throw new Error(`SeaweedFS has exited:\n${output}`);
    await sleep(100);
  }
  return {
    endpoint,
    secureEndpoint: `https://${host}:${securePort}`,
    /** The bucket as a folder, which takes unsigned requests. */
    folder: `http://127.0.0.1:${ports[names.indexOf('filer.port')]}/buckets/${Bucket}`,
    pid: server.pid!,
    client,
    put,
    /** For a broker or a command. It is never to look for an instance's own identity. */
    env: {
      AWS_ACCESS_KEY_ID: KEYS.accessKeyId,
      AWS_SECRET_ACCESS_KEY: KEYS.secretAccessKey,
      AWS_EC2_METADATA_DISABLED: 'true',
    },
    remove: (Key: string) => client.send(new DeleteObjectCommand({ Bucket, Key })),
    async keys(Prefix: string) {
      const keys: string[] = [];
      for await (const { Contents = [] } of paginateListObjectsV2({ client }, { Bucket, Prefix }))
        keys.push(...Contents.map(({ Key }) => Key!));
      return keys;
    },
    async stop() {
      abandon();
      await exited;
      process.off('exit', abandon);
      client.destroy();
      rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}
