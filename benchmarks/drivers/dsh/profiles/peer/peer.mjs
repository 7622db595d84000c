// A dsh plugin that times one case on the runtime's own session modules.
import fs from 'node:fs'
import { randomUUID } from 'node:crypto'
import { Context } from '@deepseek-ai/cordis'
import { AssistantStreamAccumulator } from '@deepseek-ai/dsh-llm'
import SessionStore, { interruptedTurnClosers } from '@deepseek-ai/dsh-session'
import * as Jsonl from '@deepseek-ai/dsh-session-persistence-jsonl'
import Projections from '@deepseek-ai/dsh-session-projection'
import Cache from '@deepseek-ai/dsh-session-projection-cache'
import * as Stats from '@deepseek-ai/dsh-session-stats'
import Title from '@deepseek-ai/dsh-session-title'
import TokenMeter from '@deepseek-ai/dsh-token-meter'
import Storage from '@deepseek-ai/dsh-storage'
import * as StorageJson from '@deepseek-ai/dsh-storage-json'
import * as StorageDomain from '@deepseek-ai/dsh-storage-domain'

const [CASE, DIR, WORKLOAD, COUNT] = JSON.parse(process.env.PEER_ARGS), N = Number(COUNT)
const MODEL = { provider: 'deepseek-official', model: 'deepseek-v4-flash' }, APPEND = { surfaceOp: 'append' }
const now = () => performance.now()
const workload = () => JSON.parse(fs.readFileSync(WORKLOAD, 'utf8')).slice(0, N)
const check = (ok, what) => { if (!ok) throw new Error(`wrong ${what}`) }

async function boot({ cache }) {
  const ctx = new Context()
  await ctx.plugin(SessionStore); await ctx.plugin(Jsonl, { root: `${DIR}/sessions` })
  await ctx.plugin(Projections); await ctx.plugin(Stats); await ctx.plugin(TokenMeter)
  await ctx.plugin(Title, { fallbackMaxWords: 5, fallbackMaxBytes: 40, maxTitleBytes: 80 })
  if (cache) {
    await ctx.plugin(Storage); await ctx.plugin(StorageJson, { root: `${DIR}/storages` })
    await ctx.plugin(StorageDomain, { backend: 'json' }); await ctx.plugin(Cache, { writeEveryEvents: 200, writeIntervalMs: 5000 })
  }
  await new Promise(setImmediate)
  return ctx
}

function stream(s, at, reasoning, deltas, call) {
  const chunks = new AssistantStreamAccumulator(), push = chunk => chunks.push({ time: Date.now(), chunk })
  for (const text of reasoning) push({ type: 'reasoning-delta', index: 0, text })
  for (const d of deltas) push(call ? { type: 'tool-call-delta', index: 1, ...call, argumentsDelta: d } : { type: 'text-delta', index: 1, text: d })
  const body = call ? { type: 'tool-call', ...call, arguments: deltas.join('') } : { type: 'text', text: deltas.join('') }
  const message = { id: randomUUID(), role: 'assistant', source: { kind: 'model', ...MODEL }, content: [{ type: 'reasoning', text: reasoning.join('') }, body] }
  s.append('assistant/message', { ...at, message, usage: { inputTokens: 1000, outputTokens: 94 }, stream: chunks.snapshot() }, APPEND)
}

/** Flushes where dsh's own checkpoint policy does: before each model call and tool, and at the end. */
async function play(ctx, s, turn, t) {
  const { callId } = t, first = { turn, step: 1 }, second = { turn, step: 2 }, flush = () => ctx.sessions.flush(s)
  s.append('turn/start', { turn }); s.append('step/start', first)
  const prompt = s.append('user/message', { id: randomUUID(), role: 'user', source: { kind: 'user' }, content: [{ type: 'text', text: t.prompt }] }, APPEND)
  if (turn === 1) s.append('session/title', { title: 'a title', messageSeqs: [prompt.seq], source: { kind: 'fallback' } })
  await flush()
  stream(s, first, t.plan, t.arguments, { id: callId, name: 'bash' })
  const call = s.append('tool/call', { ...first, callId, name: 'bash', arguments: t.arguments.join('') })
  await flush()
  const message = { id: randomUUID(), role: 'tool', source: { kind: 'tool', callId }, toolCallId: callId, isError: false, content: [{ type: 'text', text: t.result }] }
  s.append('tool/result', { ...first, message }, { ...APPEND, sourceEventSeqs: [call.seq] })
  s.append('step/end', first); s.append('step/start', second)
  await flush()
  stream(s, second, t.thought, t.answer)
  s.append('step/end', second); s.append('turn/end', { turn, reason: { kind: 'completed' } })
  await flush()
}

async function read(ctx, access) {
  const handle = await ctx.sessionPersistence.open('s', access), { events, eventState } = await handle.read(0)
  return { handle, eventState, events: [...events, ...interruptedTurnClosers(events)] }
}
const restore = (ctx, { handle, events, eventState }) =>
  ctx.sessions.prepare('s', { seed: events, meta: structuredClone(handle.header), inheritedEventCount: handle.inheritedEventCount, eventState })

const CASES = {
  // The projection cache stays off here, which favours dsh.
  async record() {
    const turns = workload(), ctx = await boot({ cache: false }), s = ctx.sessions.create('s', { meta: { cwd: '/workspace' } })
    const handle = await ctx.sessionPersistence.create(s.header)
    await handle.flush()
    const start = now()
    for (const [i, t] of turns.entries()) await play(ctx, s, i + 1, t)
    const ms = (now() - start) / N
    await handle.close()
    return { ms, bytes: fs.statSync(ctx.sessionPersistence.locate(s.header).path).size }
  },
  async resume() {
    const ctx = await boot({ cache: false }), start = now()
    check(restore(ctx, await read(ctx, 'read')).deriveMessages().length === 4 * N, 'history')
    return { ms: now() - start }
  },
  // The first run writes the checkpoint; later runs use it.
  async snapshot() {
    const ctx = await boot({ cache: true }), start = now(), { handle, events } = await read(ctx, 'read')
    const { values } = ctx.sessionProjectionCache.coldSnapshot(handle.header, handle.inheritedEventCount, events), ms = now() - start
    check(values.sessionStats.turns === N, 'stats')
    await ctx.fiber.dispose()
    return { ms }
  },
  async page() {
    const ctx = await boot({ cache: false }), start = now(), { events } = await read(ctx, 'read')
    let i = events.length, messages = 0
    while (i > 0 && messages < 50) if (/^(user|assistant)\/message$/.test(events[--i].type)) messages++
    return { ms: now() - start }
  },
  // In memory, from a session that is already loaded, which favours dsh.
  async fork() {
    const ctx = await boot({ cache: false }), loaded = await read(ctx, 'read'), s = restore(ctx, loaded)
    ctx.sessions.enter(s)
    const at = loaded.events.filter(e => e.type === 'turn/end')[N / 2 - 1].seq, start = now()
    const child = ctx.sessions.fork(s, at, 'child'), ms = now() - start
    check(child.deriveMessages().length === 2 * N, 'fork')
    return { ms }
  },
  async fill() {
    const ctx = await boot({ cache: true })
    for (const [i, t] of workload().entries()) {
      const s = ctx.sessions.prepare(`s${i}`, { meta: { cwd: '/workspace' } }), handle = await ctx.sessionPersistence.create(s.header), leave = ctx.sessions.enter(s)
      await play(ctx, s, 1, t); await ctx.sessionProjectionCache.write(s); await handle.close(); leave()
    }
    await ctx.fiber.dispose()
    return {}
  },
  async list() {
    const ctx = await boot({ cache: true }), start = now()
    const titles = (await ctx.sessionPersistence.list()).map(row => ctx.sessionProjectionCache.cachedSnapshot(row.header).values.title)
    check(titles.filter(Boolean).length === N, 'list')
    return { ms: now() - start }
  },
}

export const name = 'peer'
export function apply() {
  setTimeout(() => CASES[CASE]().then(
    result => process.stdout.write(`${JSON.stringify(result)}\n`, () => process.exit(0)),
    error => { console.error(error); process.exit(1) }), 200)
}
