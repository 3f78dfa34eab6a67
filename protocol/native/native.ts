export interface Compressor {
  /** Absent where the codec can only be read. `tightly` asks for less output at more cost, where that can be had. */
  readonly compress?: (input: Uint8Array, tightly?: boolean) => Uint8Array;
  /** Why there is no `compress`, and what to do, outside a browser. */
  readonly whyReadOnly?: string;
  /**
   * Gives `undefined`, without holding much more than `maxBytes`, if the output would be larger than that. Throws if
   * the input is damaged or cut off. With `borrow`, the output may be overwritten by the next call.
   */
  readonly decompress: (input: Uint8Array, maxBytes: number, borrow: boolean) => Uint8Array | undefined;
}

export type Checksum = (bytes: Uint8Array) => number;

/** What `#native` exports: all that differs between Node and a browser. */
export interface Native {
  /** CRC-32C in hardware, if there is a binary for this platform. */
  loadCrc32c(): Checksum | undefined;
  /** One that is four times as fast on large batches, but takes some 50 ms and 6 MiB to load. */
  loadBulkCrc32c(): Checksum | undefined;
  loadCompressor(codec: 'gzip' | 'snappy' | 'lz4' | 'zstd'): Compressor;
  /** Not zeroed. From 4 KiB up, it is the whole of its `buffer`. */
  allocate(length: number): Uint8Array;
  utf8Length(text: string): number;
  /** Writes text into `bytes`, which must have room for it. */
  utf8Writer(bytes: Uint8Array): (text: string, position: number) => void;
}
