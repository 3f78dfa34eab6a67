/** A browser cannot set headers on a WebSocket, so it offers these two: the broker agrees to the first. */
export const SUBPROTOCOL = 'logtopic';
/** The token follows it. */
export const TOKEN_SUBPROTOCOL = 'logtopic.token.';
