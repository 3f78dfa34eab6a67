import { ACCESS_ENTRY, accessMapName } from '../../../crds/access.ts';
import type { PublishedAccess } from '../../../crds/access.ts';
import { jsonOf } from '../../../util/json.ts';
import type { Snapshot } from '../../snapshot.ts';

/** What the brokers were last told. */
export function publishedOf({ set, objects }: Pick<Snapshot, 'set' | 'objects'>): PublishedAccess | undefined {
  return jsonOf(objects.ConfigMap.get(accessMapName(set))?.data?.[ACCESS_ENTRY]) as PublishedAccess | undefined;
}
