/** What group members and tools ask of the coordinator. */
export const groupMessages = {} as const;
