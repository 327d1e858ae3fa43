# The words of the project file's reference. `make reference` fails if the loader accepts a key that
# is not here, or if a key here is not one that it accepts.
#
# A section's `under` lists where its keys may stand, with * for a name of the user's. A key is
# either its meaning, or has `text` and, where the loader does not tell them, `value` and `default`.

- title: Project
  under: [""]
  intro: The keys at the top of the file.
  keys:
    version: {value: "`1`", default: required, text: The version of the file's format.}
    name: {value: Text, default: "`riskstream`", text: The prefix of consumer groups and Redis keys. Projects that share services need different names.}
    timezone: {value: "A zone, such as `Europe/Berlin`", default: "`UTC`", text: "The zone of times that are written without one, and of calendar functions such as `hour`."}
    currency: {value: An ISO 4217 code, text: "The currency that amounts are [converted to](../guides/features.md#currencies)."}
    rates: {value: "Mapping, or a table's name", text: "Exchange rates into `currency`, by currency code. A table needs the field `rate: number`."}
    services: {value: "[Section](#services)", text: "The addresses of Kafka, Redis and Triton."}
    topics: {value: "[Section](#topics)", text: Other names for the standard topics.}
    ledger_retention: How long a repeated event still gets its first decision.
    redis_tags: "How many [hash tags](../operate/redis-cluster.md) the keys in Redis have, which limits the shards that a project can use. To change it, run `reshard`."
    models: {value: A folder or URL, default: "`models`", text: "Where the [model store](../guides/training.md#the-model-store) is."}
    archive: {value: "[Section](#archive)", text: Where and how decisions are archived.}
    plugins: {value: List of modules, text: "The [plugins](../guides/plugins.md) to load, from the project's folder or as installed."}
    lists: {value: "[Section](#lists)", text: "Named lists of values, for rules."}
    tables: {value: "[Section](#look-up-tables)", text: "Look-up tables, by name."}
    triton: {value: "[Section](#triton-pool)", text: How models are spread over several Triton servers.}
    webhooks: {value: "[Section](#webhook)", text: "The webhooks, by name."}
    console: {value: "[Section](#console)", text: "Approvals, and how people sign in."}
    flows: {value: "[Section](#flow)", text: "The flows, by name."}
    streams: {value: "[Section](#stream)", text: "The streams, by name."}

- title: Console
  under: [console]
  intro: Under `console`. The keys of `oidc` set up [single sign-on](../operate/single-sign-on.md).
  keys:
    second_approver: Whether an admin's change in the console needs [a second admin's approval](../guides/changes.md#require-a-second-approver).
    key_sign_in: {default: "`true`", text: Whether an API key opens the console. Only a project with `oidc` can turn it off.}
    url: {value: URL, text: "Where browsers reach the servers, with no path. `oidc` needs it, and Slack messages link to it."}
    oidc: {value: Section, text: The OpenID Connect provider.}
    oidc.issuer: {value: URL, default: required, text: "The provider's issuer, exactly as its discovery document gives it."}
    oidc.client_id: {value: Text, default: required, text: The console's id at the provider.}
    oidc.roles: {value: Section, default: required, text: The groups that have each role. A person gets the strongest.}
    oidc.roles.admin: {value: List of groups, text: Who may change what is live.}
    oidc.roles.analyst: {value: List of groups, text: Who may work cases and propose changes.}
    oidc.roles.viewer: {value: List of groups, text: Who may only read.}
    oidc.groups_claim: {value: "A claim's name, or a dotted path", default: "`groups`", text: The claim that lists a person's groups.}
    oidc.name_claim: {value: "A claim's name, or a dotted path", default: "`email`", text: The claim under which a person's work is recorded.}
    oidc.scopes: {value: List of scopes, default: "`[profile, email]`", text: "What to ask the provider for, besides `openid`."}
    oidc.session: How long a sign-in lasts.

- title: Services
  under: [services]
  intro: >
    Under `services`. [Environment variables](../operate/connecting.md) take precedence. With
    neither, commands use the local stack.
  keys:
    kafka: {value: Address, text: "The brokers, as `host:port`, separated by commas."}
    redis: {value: Address, text: "`host:port`, or a `redis://` or `rediss://` URL."}
    triton: {value: List of addresses, text: "Each server's gRPC `host:port`, or `none` to score in process."}
    triton_bulk: {value: List of addresses, default: "`triton`", text: "The servers for the gate's probes and `score --triton`."}
    schema_registry: {value: URL, text: "The schema registry, for Avro and Protobuf input."}

- title: Topics
  under: [topics]
  intro: >
    Under `topics`, to rename [the standard topics](records.md). A flow's input topic is set in
    [the flow](#flow).
  keys:
    labels: {value: Topic, default: "`labels`", text: Where labels are read from.}
    decisions: {value: Topic, default: "`decisions`", text: Where decisions are published.}
    audit: {value: Topic, default: "`audit`", text: Where audit records are published.}
    dead_letters: {value: Topic, default: "`dead-letters`", text: Where dead letters are published.}
    drift_alerts: {value: Topic, default: "`drift-alerts`", text: Where drift alerts are published.}
    verdicts: {value: Topic, default: "`verdicts`", text: Where analysts' verdicts are published.}
    model_events: {value: Topic, default: "`model-events`", text: Where the steps of rollouts are published.}
    stream_events: {value: Topic, default: "`stream-events`", text: "Where streams' events go on their way to the archive, if there are streams."}
    audit_anchors: {value: Topic, default: "`audit-anchors`", text: Where the archive's anchors are published.}

- title: Archive
  under: [archive]
  intro: Under `archive`. See [the archive](archive.md).
  keys:
    path: {value: A folder or URL, default: "`archive`", text: Where the archive is.}
    every: The longest that a record waits before it is written to a file.
    retention: The age at which [`audit prune`](../operate/audit.md#hold-erase-and-prune) removes a file. Nothing is removed unless you run that command.

- title: Webhook
  under: [webhooks.*]
  intro: Each entry of `webhooks`, of which there may be 20. See [webhooks](../guides/webhooks.md).
  keys:
    url: {value: "URL, or `${VARIABLE}`", default: required, text: "Where to post, or the variable that holds the whole URL. Only loopback may use plain `http`."}
    secret: {value: "`${VARIABLE}`", default: "required for `json`", text: "The variable that holds the [signing secret](../guides/webhooks.md#check-the-signature)."}
    events: {default: required, text: What to send.}
    flows: {value: List of flows, default: All, text: Whose events to send.}
    format: "The body: the record in an envelope, or a message for Slack."
    timeout: The time limit for one attempt.
    retry_for: How long after its record was published a message is given up.
    concurrency: How many requests are made at once.

- title: Lists
  under: [lists.*]
  intro: >
    Each entry of `lists` is either its values, as in `blocked: [a, b]`, or a mapping with one of
    `members`, `file` and `managed`. See [lists](../guides/lists.md).
  keys:
    members: {value: List of values, text: The values.}
    file: {value: Path, text: "A file with one value per line. Lines that start with `#` are comments."}
    managed: Whether its entries are changed by command, HTTP, console and rules, and kept in the model store.
    of: {default: "None, but required if it is managed", text: "The [type](../guides/lists.md#types) of its entries."}
    similarity: "For names: how alike a name must be to an entry."
    calling_code: {default: None, text: "For phone numbers: the country code of those that are written without one."}

- title: Look-up tables
  under: [tables.*]
  intro: >
    Each entry of `tables` needs a `file`, a `topic` or both. See
    [look-up tables](../guides/features.md#look-up-tables).
  keys:
    file: {value: Path, text: A file with the table's rows.}
    topic: {value: Topic, text: "A topic with the table's rows, which workers follow."}
    key: {value: "[Source](#sources)", default: required, text: The column that rows are looked up by.}
    key_type: Set `card` if the keys are card numbers, so that they are hashed as events' cards are.
    time: {value: "[Source](#sources)", text: The column with the time from which a row applies.}
    fields: {value: "[Fields](#fields)", default: required, text: The columns to read.}

- title: Triton pool
  under: [triton]
  intro: >
    Under `triton`. These apply only with [several servers](../operate/triton.md#use-several-servers).
    Sizes are in `MB` or `GB`, counted in powers of two.
  keys:
    metrics: {value: Mapping, text: "Each server's metrics URL, by its address as the pool spells it. Placement by GPU memory needs this."}
    replicas: How many servers hold each model, where there is room.
    quota: {value: Size, default: "`2GB`", text: The most that one model may need on a GPU. Each member of an ensemble is a model.}
    quotas: {value: Mapping, text: Other quotas for some flows.}
    quotas.<flow>: {value: Size, default: "`quota`", text: The quota of that flow's models.}
    reserve: {value: Size, default: "`2GB`", text: The GPU memory that stays free for bursts. No model is loaded into it.}
    move_above: Models leave a server that uses more of its GPU memory than this, or that has less than the reserve free.
    move_below: Models move only to a server that uses less than this.
    idle_after: A model with no request for this long is unloaded. `never` keeps it loaded.

- title: Flow
  under: [flows.*]
  intro: The keys of each entry of `flows`.
  keys:
    kind: {default: By the flow's name, text: "It is required unless the flow is named `transactions` (payments) or `applications` (credit)."}
    topic: {value: Topic, default: The flow's name, text: The input topic.}
    mode: In `shadow`, each decision says that it must not be acted on.
    start: {value: "A time, or `now`", default: The topic's beginning, text: "Where a new consumer group starts: at the first message that the broker dates then or later. A group that has read before is never moved."}
    accept: {value: Mapping, default: Everything, text: "Paths, each with the values to [accept](../guides/mapping.md#skip-other-messages-on-the-topic). Other messages are skipped."}
    on_invalid: The outcome for a [malformed event](../guides/mapping.md#malformed-events) with a readable id. Without it, such an event gets only a dead letter.
    deadline: A decision made later than this after the broker's timestamp is marked `late`. It also [sets each call's timeout](../operate/failures.md#deadlines-and-circuit-breakers).
    fallback: {default: "All but `neighbours`", text: "The [tiers](../operate/failures.md) that the flow may fall back to. [`neighbours`](../operate/neighbours.md) needs an extra. `wait` allows none."}
    delivery: The [delivery guarantee](../internals/delivery.md).
    lateness: How late an event may arrive and still find its whole history in the windows.
    secrets: {value: List of names, text: "More fields that may never be mapped, and that `send` drops. Names such as `cvv`, `cvc`, `pin` and `password` always are."}
    hashed: {value: Mapping, text: "The entities to [keep only as keyed hashes](../operate/privacy.md#hash-phones-emails-addresses-and-accounts), each with its kind: `phone`, `email`, `address` or `account`."}
    calling_code: {value: 1 to 999, default: The graph's, text: The country code of hashed phone numbers that are written without one.}
    roles: {value: Mapping, text: "The [source](#sources) of each [role](../guides/mapping.md#roles), such as `id`, `time`, `amount` and `card`."}
    fields: {value: "[Fields](#fields)", text: The other values to read from each event.}
    labels: {value: "[Section](#labels)", text: What the values of a file's label column mean.}
    label_delay: How long after its event a label with no time of its own [counts](../guides/labels.md#when-a-label-counts).
    label_maturity: {default: "`label_delay`", text: The age at which a payment with no label counts as good. A credit flow cannot have it.}
    features: {value: "[Section](#features)", text: "The features, by name."}
    thresholds: {value: "[Section](#thresholds)", text: The score from which each outcome applies.}
    rules: {value: "[List](#rules)", text: The rules.}
    outputs: {value: "[Section](#outputs)", text: "Values of your own that decisions carry, by name."}
    decision_tables: {value: "[Section](#decision-tables)", text: "Thresholds, loan terms and outputs by segment, by the table's name."}
    experiment: {value: "[Section](#experiment)", text: A second policy for a share of the customers.}
    tests: {value: "[List](#tests)", text: Example events that the policy must decide as they say.}
    model: {value: "[Section](#model)", text: "What the flow's models see, and how they are trained."}
    drift: {value: "[Section](#drift)", text: What is watched for drift.}
    retraining: {value: "[Section](#retraining)", text: When a new model is trained.}
    rollout: {value: "[Section](#rollout)", text: How a challenger becomes the champion.}
    exploration: {value: "[Section](#exploration), or `off`", default: "`off`", text: "For payments: lets a few declines through, to learn from them."}
    protected: {value: List of names, text: "For credit: [protected attributes](../guides/credit.md#protected-attributes), beyond those recognised by name."}
    scorecard: {value: "[Section](#scorecard)", text: "For credit: the scale of points, and the grades."}
    reasons: {value: "[Section](#reasons)", text: "For credit: the wording of adverse-action reasons."}
    pricing: {value: "[Section](#pricing), or `off`", default: "`off`", text: "For credit: how offers are priced, and their limits."}
    notice: {value: "[Section](#notice)", text: "For credit: what an adverse action notice in the United States must name."}
    reviews: {value: Section, text: "How [cases](../guides/reviews.md) are worked."}
    reviews.target: {value: "1m to 30d", default: "`4h`, or `2d` for credit", text: The time in which a case should get its verdict. An older one is overdue.}
    evidence: {value: "[Section](#evidence)", text: "For credit: the tools that check an application first."}

- title: Stream
  under: [streams.*]
  intro: The keys of each entry of `streams`. See [use other streams](../guides/streams.md).
  keys:
    topic: {value: Topic, default: The stream's name, text: The input topic.}
    start: {value: "A time, or `now`", default: The topic's beginning, text: As for a flow.}
    accept: {value: Mapping, default: Everything, text: As for a flow. It is required on a topic that a flow reads too.}
    secrets: {value: List of names, text: As for a flow.}
    hashed: {value: Mapping, text: As for a flow.}
    calling_code: {value: 1 to 999, text: As for a flow.}
    roles: {value: Mapping, text: "As for a flow. `time` is required, and there are no labels."}
    fields: {value: "[Fields](#fields)", text: The other values to read from each event.}
    features: {value: "[Section](#features)", text: "Expressions and look-ups, for flows' windows to use."}
    wait: How long a decision [waits](../guides/streams.md#when-a-stream-lags) for the stream's events to be counted.
    if_lagging: What the windows over it hold if that wait runs out.
    reverses: {value: Section, text: "Makes its events [refunds or reversals](../guides/outcome-windows.md#take-out-refunds-and-reversals)."}
    reverses.flow: {value: A flow's name, default: required, text: The flow whose events they are about.}
    reverses.event: {value: A field, default: required, text: The field with the id of that event.}
    settles: {value: Section, text: "Makes its events [the results of challenges](../guides/outcome-windows.md#settle-challenges-and-reviews)."}
    settles.flow: {value: A flow's name, default: required, text: The flow whose events they are about.}
    settles.event: {value: A field, default: required, text: The field with the id of that event.}
    settles.passed: {value: Expression, default: required, text: Whether the challenge was passed.}

- title: Fields
  under: [flows.*.fields.*, streams.*.fields.*, tables.*.fields.*, flows.*.evidence.sources.*.fields.*]
  intro: >
    Each entry of `fields` is either a type, as in `channel: category`, or a mapping with these keys.
    See [map your events](../guides/mapping.md#fields).
  keys:
    type: {default: required, text: The type of the value.}
    from: {value: "[Source](#sources)", default: The field's name, text: Where the value is in the event.}
    required: Whether an event without the value is malformed.
    description: {value: Text, default: The field's name, text: How reasons refer to the field.}
    special: {value: Mapping, text: "For a number of a flow: each [special code](../guides/credit.md#special-codes), with its meaning."}
    part: {default: The whole value, text: "The [part of a card number or an email address](../guides/mapping.md#parts-of-a-card-number) to take before the whole is hashed."}
    agg: "For a path with a wildcard, such as `items.*.price`: how the [array's](../guides/mapping.md#arrays) values become one."
    where: {value: A condition, default: Every item, text: "With `agg`: which items count. It names an item's own keys."}
    item_fields: {value: "[Item fields](#item-fields)", default: Inferred from `where`, text: The types and sources of the names in `where`.}

- title: Item fields
  under: [flows.*.fields.*.item_fields.*]
  intro: >
    Each entry of `item_fields` is either a type, as in `opened: time`, or a mapping with these keys.
    See [choose the items](../guides/mapping.md#choose-the-items).
  keys:
    type: {default: required, text: The type of the value.}
    from: {value: "[Source](#sources)", default: The entry's name, text: Where the value is inside an item.}

- title: Sources
  under: [flows.*.roles.*, flows.*.fields.*.from, tables.*.key, tables.*.time, tables.*.fields.*.from]
  intro: >
    A source says where a value is in an event. It is a column's name, a dotted path, or a mapping
    with these keys. It can also be a list of those, of which the first one present is used.
    [Input files](files.md) has examples.
  keys:
    path: {value: Text, default: required, text: "The column's name or the dotted path. In a field with `agg`, `*` stands for every item of an array."}
    minor_units: {value: "`true`, `false`, 0 to 9, or a mapping", text: "For a number: `true` reads it in the minor unit of the event's currency, such as cents. A digit gives the number of decimal places. `{ISK: 2}` is `true`, but with other places than ISO 4217's for those currencies."}
    decimal: "For a number written as text: its decimal mark."
    unit: {value: One word or sign, text: "For a number: the unit that it may be written with, such as `months`, `%` or `$`."}
    format: {value: Text, text: "For a time: a pattern such as `%d/%m/%Y`, or `epoch_s`, `epoch_ms`, `epoch_us`, `epoch_ns`, `epoch_minutes`, `epoch_hours`, `epoch_days` or `excel_days`. For a number: `base64`, as Kafka Connect writes decimals."}
    scale: {value: 0 to 38, text: "With `format: base64`: the number of decimal places."}
    timezone: {value: "A zone, such as `Europe/Berlin`", default: "UTC if the path says so, or else the project's", text: "For a time: the zone of values that are written without one."}
    time_of_day: {value: A column or path, text: "For a time: where its time of day is, if `path` has only the date."}
    looks: {default: By the field's name, text: "For a time with a two-digit year: whether it lies before its event, as a birth does, or after it, as an expiry does."}

- title: Labels
  under: [flows.*.labels]
  intro: Under a flow's `labels`. Case does not matter. See [send labels](../guides/labels.md).
  keys:
    bad: {value: List of values, default: "`1`, `true`, `fraud` and the like", text: The labels that mean fraud or default.}
    good: {value: List of values, default: "`0`, `false`, `genuine` and the like", text: The labels that mean good. A value in neither list is unknown.}
    blank: What a blank label means. An unreported payment becomes good when it matures.
    declined: {value: List of values, default: "`declined`, `rejected` and the like", text: "The values of the `outcome` role that mean declined. Such a row is never good."}
    sources: {value: List of names, text: "The sources of labels, the most trusted first. Unlisted sources rank last."}

- title: Features
  under: [flows.*.features.*]
  intro: >
    Each entry of a flow's `features` is a window (`by`, `agg` and `window`), an expression (plain
    text, or `expr`), or a look-up (`table`, `key` and `field`). See
    [define features](../guides/features.md).
  keys:
    by: {value: One name or a list, text: The entities that a window is kept for.}
    agg: {value: "An [aggregate](aggregates.md)", text: What a window computes.}
    of: {value: A field or feature, text: "The value to aggregate, if the aggregate takes one."}
    window: {value: "Duration, 1s to 400d, or `day`, `week` or `month`", text: "The window's length in event time, or its [calendar period](../guides/features.md#calendar-windows)."}
    zone: {value: "A zone, or a field", default: "`timezone`", text: The time zone of a calendar window.}
    from: {value: A stream or a flow, default: This flow, text: "[Whose events](../guides/streams.md) a window counts."}
    net: Whether [refunds and reversals](../guides/outcome-windows.md#take-out-refunds-and-reversals) are taken out.
    delay: How long before the event the window ends.
    coarse: {value: Mapping, text: "Gives a long window a [coarse tail](../guides/features.md#a-coarse-tail-for-long-windows), which takes less memory."}
    coarse.after: {default: required, text: The age up to which windows slide exactly.}
    coarse.step: {default: required, text: The steps in which the far edge of a longer window moves.}
    where: {value: Expression, text: Keeps only the events for which it is true. It cannot use a window or a named list.}
    only: Keeps only the events known to be good, or the earlier ones with [that outcome](../guides/outcome-windows.md).
    expr: {value: Expression, text: "A formula in the [rule language](rule-language.md)."}
    table: {value: A table's name, text: The table to look in.}
    key: {value: A field or feature, text: "The value to look up. For a window, [whose log is read](../guides/features.md#read-another-roles-window), if not that of `by`."}
    field: {value: A field of the table, text: The value to return.}
    description: {value: Text, text: How reasons refer to the feature.}

- title: Thresholds
  under: [flows.*.thresholds]
  intro: >
    Under a flow's `thresholds`. Without this section, `review` and `decline` are `auto`, the values
    that training proposed. With it, an outcome that you leave out is `off`. See
    [outcomes and thresholds](../guides/rules.md#outcomes-and-thresholds).
  keys:
    challenge: {value: "0 to 1, or `off`", text: The score from which an event is challenged.}
    review: {value: "0 to 1, `auto` or `off`", text: The score from which an event goes to review.}
    decline: {value: "0 to 1, `auto` or `off`", text: The score from which an event is declined.}

- title: Rules
  under: [flows.*.rules]
  intro: The keys of each item of a flow's `rules`. See [write rules](../guides/rules.md).
  keys:
    name: {value: Text, default: required, text: "The rule's name, which is also the `code` of its reason."}
    when: {value: Expression, default: required, text: "The condition, in the [rule language](rule-language.md)."}
    then: {default: required, text: The outcome if the rule fires.}
    on_missing: {default: None, text: "The outcome if the rule [cannot be checked](../guides/rules.md#when-a-value-is-missing). Without it the rule is skipped, and `check` warns."}
    reason: {value: Text, default: Its name and condition, text: The reason that the decision gives.}
    customer_safe: Whether the customer may be shown the `reason`.
    mode: A rule in `shadow` is recorded, and changes no outcome.
    kind: "For credit: whether the rule is about creditworthiness or [application fraud](../guides/credit.md#application-fraud)."
    set: {value: Mapping, text: "The [outputs](../guides/decision-tables.md#outputs-of-your-own) that it sets when it fires."}
    add: {value: "Section, or a list of them", text: "What it [adds to a managed list](../guides/lists.md#let-a-rule-add-entries) when it fires."}
    add.list: {value: Name, default: required, text: The list.}
    add.value: {value: Expression, default: required, text: "The field or the feature to add, such as `card`."}
    add.for: {default: For good, text: How long the entry lasts.}

- title: Outputs
  under: [flows.*.outputs.*]
  intro: >
    Each entry of `outputs` is either a type, as in `queue: category`, or a mapping with these keys.
    See [outputs of your own](../guides/decision-tables.md#outputs-of-your-own).
  keys:
    type: {default: required, text: The type of the value.}
    default: {value: Any, default: None, text: Its value when no table or rule sets it.}
    values: {value: List of values, default: Any, text: "For a category: all that it may be set to."}

- title: Decision tables
  under: [flows.*.decision_tables.*]
  intro: The keys of each entry of `decision_tables`. See [decision tables](../guides/decision-tables.md).
  keys:
    inputs: {value: List of names, default: required, text: "The fields and features, or `score`, that choose the row."}
    rows: {value: List of mappings, text: "The rows, each with a condition for some inputs and a value for some outputs."}
    file: {value: Path, text: "A CSV or .xlsx file with the rows, in place of `rows`."}
    decimal: {default: "`point`", text: The decimal mark of the rows' numbers.}
    match: Whether rows may overlap. With `first`, the first that applies wins.
    otherwise: {value: "`usual`, `challenge`, `review`, `decline`, or outputs", default: "None, so a gap is an error", text: What an event gets that meets no row.}

- title: Experiment
  under: [flows.*.experiment]
  intro: Under a flow's `experiment`. See [experiments](../guides/experiments.md).
  keys:
    name: {value: Text, default: required, text: "Its name, which decisions carry. Each name divides the customers anew."}
    share: {default: required, text: The share of customers that get the changed policy.}
    by: {value: An entity, default: "The card, the applicant or the customer", text: What stays in one arm.}
    thresholds: {value: "[Section](#thresholds)", text: The thresholds that differ.}
    rules: {value: "[List](#rules)", text: "Further rules. One with the name of a rule of the flow replaces it."}
    without_rules: {value: List of names, text: The flow's rules that are left out.}
    decision_tables: {value: "[Section](#decision-tables)", text: "Further tables. One with the name of a table of the flow replaces it."}
    pricing: {value: "[Section](#pricing)", text: The settings of `pricing` that differ.}
    guardrail: {value: "Section, or `off`", text: "The [harm at which it is ended](../guides/experiments.md#the-guardrail)."}
    guardrail.decline_rate: {value: "Points like `2%`, a multiple like `1.5x`, or `off`", default: "`5%`", text: How far the treatment's decline rate may exceed the control's.}
    guardrail.review_rate: {value: "Points, a multiple, or `off`", default: "`5%`", text: The same for the review rate.}
    guardrail.challenge_rate: {value: "Points, a multiple, or `off`", default: "`20%`", text: The same for the challenge rate.}
    guardrail.bad_rate: {value: "Points, a multiple, or `off`", default: "`1.5x`", text: The same for the share of events let through that have a bad label so far.}
    guardrail.money_lost: {value: "A multiple, or `off`", default: "`1.5x`", text: "The same for those events' amounts, for each event decided."}

- title: Tests
  under: [flows.*.tests]
  intro: The keys of each entry of a flow's `tests`. See [test the policy](../guides/checks.md#test-the-policy).
  keys:
    name: {value: Text, default: required, text: The test's name.}
    recorded: {value: "`true` or `false`", default: "`false`", text: "Whether `event` is by field and as rules see it, with the amount converted and times in RFC 3339. A [saved decision](../guides/changes.md#tests) has it."}
    event: {value: Mapping, text: "The event's values, by field or by path."}
    features: {value: Mapping, text: Values for features.}
    features.<feature>: {value: Any, default: "Computed, or missing for a window", text: That feature's value.}
    score: The model's score. Without it the event has none.
    listed: {value: List of names, text: "The managed lists that the event is taken to be in. Otherwise they are empty."}
    arm: {default: Both, text: The arm of the flow's experiment that it is for.}
    outcome: {default: required, text: The outcome that the event must get.}
    fired: {value: List of names, text: Rules that must fire.}
    outputs: {value: Mapping, text: What tables and rules must set.}
    outputs.<output>: {value: Any, text: That output's value.}

- title: Model
  under: [flows.*.model]
  intro: Under a flow's `model`. See [train a model](../guides/training.md).
  keys:
    kind: {default: "`trees`; a retraining keeps the champion's", text: "The kind of model to train: a [scorecard](../guides/scorecards.md), [a network or an ensemble](../guides/networks.md), or the name of a plugin's [trainer](../guides/plugins.md#trainers)."}
    exclude: {value: List of names, text: The fields and features that models must not see.}
    allow_protected: {value: List of names, text: "For credit: the protected attributes that models may see."}
    allow_leak: {value: List of names, text: "The inputs to keep although they look like [a leak or a clock](../guides/training.md#leaks-and-clocks)."}
    on_missing: {default: "`review` for credit, `approve` for payments", text: "The mildest outcome for an event that [leaves out a field](../guides/rules.md#when-the-model-lacks-a-field) which training always had."}
    monotone: {value: Mapping, text: "The [monotone inputs](../guides/credit-models.md#monotone-inputs)."}
    monotone.<input>: Which way the risk may move as that input rises.
    instances: How many copies of the model [Triton runs](../operate/triton.md#instances-and-priorities) on each device.
    ensemble: {value: "[Section](#ensemble)", text: An ensemble's members and routes.}
    hardening: {value: "[Section](#hardening)", text: "For payments: adversarial training."}
    runtime: {value: "[Section](#runtime)", text: Lower precisions for a network.}
    pricing_rules: {value: "[List](#pricing-rules)", text: "For credit: an analyst's rules, fitted with the trees."}

- title: Ensemble
  under: [flows.*.model.ensemble]
  intro: Under `model.ensemble`. See [the ensemble](../guides/networks.md#the-ensemble).
  keys:
    members: {value: Mapping, default: All, text: "The members, each a model of its own on Triton."}
    members.<kind>: {value: Mapping, text: "A member, `trees` or `neural`, with its settings or `{}`."}
    members.<kind>.budget: {default: Half the deadline, text: "How long to wait for the member, plus 0.05 ms for each event of the batch. It is capped at half the deadline."}
    cascade: Whether the small model scores first, and answers alone when it is sure that the event is good.
    routes: {value: List of up to 16, text: "Parts of the traffic with weights of their own. An event takes the first that matches."}
    routes.name: {value: Text, default: required, text: The route's name.}
    routes.input: {value: A model input, default: required, text: The input that selects the route's events.}
    routes.is: {value: List of values, text: "For a category: the values that match."}
    routes.from: "For a number: the lowest value that matches."
    routes.below: "For a number: the value below which it matches."
    routes.members: {default: All, text: The members that score the route's events.}

- title: Hardening
  under: [flows.*.model.hardening]
  intro: Under `model.hardening`. See [harden a model](../guides/hardening.md).
  keys:
    controls: {value: Mapping, default: required, text: "What a fraudster can change: one or both of the next two. History and labels cannot be listed."}
    controls.amount: "How far an amount may move, up or down, in the project's currency."
    controls.timing: How long a payment may be delayed. It is never moved earlier.
    method: "`pgd` starts from random changes, and `gan_pgd` also from a GAN's proposals."
    minor_unit: Amounts move in whole multiples of this, and stay positive.

- title: Runtime
  under: [flows.*.model.runtime]
  intro: Under `model.runtime`. See [FP16 and INT8](../operate/gpu.md#fp16-and-int8).
  keys:
    precisions: The precisions that training tries beside fp32, for a network or an ensemble's network.
    min_speedup: How many times as fast as fp32 a variant must be, on 256 rows.
    max_difference: The most that a variant may move the score of any held-out event.

- title: Pricing rules
  under: [flows.*.model.pricing_rules]
  intro: >
    The keys of each item of `model.pricing_rules`. See [fit pricing rules](../guides/pricing-rules.md).
  keys:
    name: {value: Text, default: required, text: The code of the reason that an applicant is given.}
    reason: {value: Text, default: required, text: The sentence of that reason.}
    when: {value: Mapping, default: required, text: "1 to 4 conditions that must all hold, each on a numeric input or on `points`, with either `over` or `under`."}
    when.<input>.over: The cut-off that the input must be above.
    when.<input>.under: The cut-off that the input must be below.
    when.<input>.between: {value: "`[low, high]`", text: The bounds within which training may move the cut-off. Without them it stays as written.}
    odds: {value: Mapping, default: required, text: "The effect on the odds of default, with either `raise` or `lower`."}
    odds.raise: How much the rule raises the odds.
    odds.lower: How much the rule lowers the odds.
    odds.between: {value: "`[low, high]`", text: The bounds within which training may move the effect. Without them it stays as written.}

- title: Drift
  under: [flows.*.drift]
  intro: Under a flow's `drift`. See [watch for drift](../guides/drift.md#tune-the-alerts).
  keys:
    false_alerts_a_month: {default: "`1`", text: "The false-alert budget, for all tests on the inputs and the score together. A month is 30 days at the reference's rate, or 1,000,000 events if it has no times."}
    windows: {value: List of up to 5 numbers, default: "`[512, 2048, 8192]`", text: "The windows' lengths in events, each a multiple of 64 from 128 to 32,768. Longer ones see smaller shifts, later."}
    segments: {value: List of up to 4 names, text: "Category or flag columns whose values are [watched separately](../internals/drift-detection.md#segments)."}
    ignore: {value: List of names, text: "Fields and features not to watch, or `score`, `volume` or `loss`."}
    silences: {value: List, text: "Planned peaks, in event time."}
    silences.from: {value: A time, default: required, text: The first moment of the silence.}
    silences.until: {value: A time, default: required, text: The first moment after it.}

- title: Retraining
  under: [flows.*.retraining]
  intro: >
    Under a flow's `retraining`. Durations are in event time. See
    [retraining](../guides/retraining.md#retraining).
  keys:
    after: How long a drift alert must stay critical to start a retraining. With `off`, alerts start none.
    every: {default: "`off`", text: Retrains on this schedule.}
    cooldown: {value: "Duration, 0s to 3650d", default: "`7d`, or less in a new drift", text: "The least time before another retraining, after a challenger was refused, entered shadow or was rolled back. If it is not set, then after a refusal during a critical alert it is a quarter of the drift's age, from 1 to 7 days."}
    early_labels: {value: "`true` or `false`", default: "`true`", text: "Whether payments are [learned from before their labels mature](../guides/early-labels.md). Not for credit flows."}
    history: How far back the training data goes.
    min_bad: "How many cards or applicants must have a bad label from after the drift began, or, with no drift, from after the champion's training."

- title: Rollout
  under: [flows.*.rollout]
  intro: >
    Under a flow's `rollout`. Durations are in event time. See
    [shadow and canary](../guides/retraining.md#shadow-and-canary).
  keys:
    promotion: Whether a challenger moves on from shadow and canary by itself, or waits for a person.
    shadow: The least time in shadow.
    canary: The least time as a canary. Make it outlast your quickest labels.
    min_events: The fewest events at each stage.
    canary_share: The share of cards or applicants that a canary decides for.
    max_decline_shift: "How far a challenger's decline rate may be from the champion's, as a share of all events."
    max_decline_rate: "The share of events above which a challenger's declines keep it from going live, unless the champion declined as many on its drift reference."

- title: Exploration
  under: [flows.*.exploration]
  intro: Under a payments flow's `exploration`. See [declined events](../guides/retraining.md#declined-events).
  keys:
    share: {default: required, text: The share of the score's declines to let through.}
    max_amount: {default: required, text: The largest amount that may be let through.}

- title: Scorecard
  under: [flows.*.scorecard]
  intro: Under a credit flow's `scorecard`. See [points and grades](../guides/credit.md#points-and-grades).
  keys:
    points: The points that an applicant has at `odds`.
    odds: The number of good loans for each bad one, at `points`.
    doubling: The points that double those odds.
    grades: {value: Mapping, default: "`{A: 2%, B: 5%, C: 10%, D: 20%, E: 35%, F: 100%}`", text: "Each grade, with its highest probability of default. The last must reach 100%."}

- title: Reasons
  under: [flows.*.reasons.*]
  intro: >
    Each entry of a credit flow's `reasons` is named after an input or a group of inputs. It is either
    a sentence, or a mapping with these keys. See [word the reasons](../guides/credit.md#word-the-reasons).
  keys:
    inputs: {value: List of names, text: The fields and features of a group. The one that counted most chooses the sentence.}
    name: {value: Text, default: Its `description`, text: The input's or the group's name in plain words.}
    text: {value: Text, text: The sentence for any value.}
    low: {value: Text, text: The sentence for a low value.}
    high: {value: Text, text: The sentence for a high value.}
    missing: {value: Text, text: The sentence for no value.}

- title: Pricing
  under: [flows.*.pricing]
  intro: Under a credit flow's `pricing`. Terms are in months. See [offers](../guides/credit.md#offers).
  keys:
    funding_cost: {default: required, text: "What the money costs you, per year."}
    margin: {default: required, text: "Your margin, per year."}
    loss_given_default: {default: required, text: The share of a defaulted loan that is lost.}
    loss_months: How long the loans in the training history had in which to default.
    min_apr: A cheaper loan is offered at this rate.
    max_apr: {default: required, text: A dearer loan is not offered.}
    min_amount: The smallest loan, in the project's currency.
    max_amount: The largest loan, in the project's currency.
    term: {value: A field or feature, text: The term that the applicant asked for.}
    default_term: The term for an application that names none.
    max_term: The longest term.
    income: {value: A field or feature, text: The applicant's income. Without it there is no affordability test.}
    income_per: {default: "required with `income`", text: The period that `income` is for.}
    monthly_debts: {value: A field or feature, text: The applicant's existing monthly repayments.}
    max_debt_share: The most of the income that those repayments and the new instalment may take together.
    otherwise: The outcome if no offer fits.

- title: Notice
  under: [flows.*.notice]
  intro: Under a credit flow's `notice`. See [the notice for the United States](../guides/notices.md#the-united-states).
  keys:
    creditor: {value: "[A party](#parties)", default: required, text: "You, the lender."}
    agency: {value: "[A party](#parties)", default: required, text: The federal agency that oversees your compliance with the Equal Credit Opportunity Act.}
    bureau: {value: "[A party](#parties), or `off`", default: required, text: The consumer reporting agency whose reports you use.}
    score: {value: "Mapping, or `off`", default: required with a bureau, text: The credit score to disclose.}
    score.low: {default: required, text: The lowest possible score.}
    score.high: {value: Above `low`, default: required, text: The highest possible score.}
    score.field: {value: A number field, default: The flow's own `points`, text: The bureau's score.}
    score.factors: {value: List of 1 to 5 text fields, default: required with `field`, text: "The bureau's key factors, the most important first."}
    score.date: {value: A time field, default: The application's time, text: When the bureau made its score.}
    accept_within: How long the applicant has to accept a counter-offer.

- title: Parties
  under: [flows.*.notice.creditor, flows.*.notice.agency, flows.*.notice.bureau]
  intro: The keys of `creditor`, `agency` and `bureau` under `notice`.
  keys:
    name: {value: Text, default: required, text: Its name.}
    address: {value: Text, default: required, text: "Its postal address, on one line or several."}
    phone: {value: Text, default: required for a bureau, text: Its telephone number.}

- title: Evidence
  under: [flows.*.evidence]
  intro: Under a credit flow's `evidence`. See [check evidence](../guides/evidence.md).
  keys:
    topic: {value: Topic, default: "The flow's topic, plus `-evidence`", text: Where applications are passed on with their evidence.}
    concurrency: How many tools run at once in one process.
    graph: {value: "[Section](#graph)", text: Turns on the tool that finds links between applicants.}
    documents: {value: "[Section](#documents)", text: Turns on the tool that reads payslips and statements.}
    text: {value: "[Section](#text)", text: Turns on the tool that reads the stated purpose.}
    sources: {value: "[Section](#data-sources)", text: "By name, each bureau or other vendor to call."}

- title: Graph
  under: [flows.*.evidence.graph]
  intro: >
    Under `evidence.graph`. It needs `links`, `edges` or both. The last four keys apply to the tools
    `graph` and `graph_sage` separately. See [find fraud rings](../guides/graph.md).
  keys:
    links: {value: Mapping, text: The details that link applicants.}
    links.<kind>: {value: "A field or path, or a list", text: "Where to find a `device`, `phone`, `email`, `address` or `account`."}
    calling_code: It is added to national phone numbers, so that they match international ones.
    edges: {value: Path, text: "A file of [imported links](../guides/graph.md#import-other-links)."}
    window: How long an application links applicants, and how long its label counts.
    hub: "A value that more applicants than this share, at the application's time, links nobody."
    hops: How many links away a ring is followed.
    fraud_within: A bad label counts as fraud only if it came this soon after its application. By default all do.
    refer_at: The `graph_bad_1hop` from which an application goes to review, or `never`.
    sage: {value: "`true`, `false` or a version", default: "`true`", text: "Which [GraphSAGE](../guides/graph.md#graphsage) model to use. `true` is the one that was promoted last."}
    budget: The time limit for one application.
    concurrency: How many applications the tool works on at once.
    priority: &priority Among the tools that wait for a slot, the highest goes first.
    missing: &missing What happens if the tool fails or is late.

- title: Documents
  under: [flows.*.evidence.documents]
  intro: Under `evidence.documents`. See [check payslips and bank statements](../guides/documents.md).
  keys:
    store: {value: A folder or URL, default: required, text: Where the files are kept.}
    files: {value: A path in the message, default: required, text: "It holds one reference to a file, or a list of them."}
    optional: Whether an application may have no document.
    declared: {value: Mapping, text: What the documents are compared with.}
    declared.name: {value: A path in the message, text: The applicant's name.}
    declared.amount: {value: A field or path, text: The net pay for the payslip's period.}
    declared.balance: {value: A field or path, text: The account's balance.}
    tolerance: {value: Mapping, text: How far a document may differ from what was declared.}
    tolerance.name: How far the name's worst word may differ.
    tolerance.amount: How far the net pay may differ.
    tolerance.balance: How far the balance may differ.
    max_age: "The oldest that a document may be, at the application's time."
    date_order: "How to read a date such as 03/04/2026, if the document's other dates do not settle it."
    max_files: The most files for one application.
    max_bytes: The most bytes in one file.
    max_pages: The most pages in one file.
    max_pixels: "The most pixels in an image, an image in a PDF, or a PDF's page at 150 dpi. It is checked before decoding."
    budget: {default: "[Follows the deadline](../guides/documents.md#the-time-limit)", text: "The time limit for each page, including the time to fetch it."}
    concurrency: "The number of OCR processes, each with one thread."
    priority: *priority
    missing: *missing

- title: Text
  under: [flows.*.evidence.text]
  intro: Under `evidence.text`. See [screen the stated purpose](../guides/text.md).
  keys:
    of: {value: A field or path, default: required, text: The text to read.}
    intents: {default: All, text: "The intents that send to review. Leave out `repaying` if you sell consolidation loans."}
    threshold: The score from which a sentence is flagged.
    examples: {value: Path, default: Built in, text: "Your file of [example sentences](../guides/text.md#teach-it-with-your-own-examples), relative to the project."}
    model: {value: A name or a folder, default: "[See the guide](../guides/text.md#the-encoder)", text: "The sentence encoder, on the Hugging Face Hub or on disk."}
    max_tokens: The most tokens that are encoded for one text. Raise `budget` with it.
    unread: What happens if some of the text was not read.
    budget: The time limit for one text.
    concurrency: "The number of processes that read texts, each with one thread."
    priority: *priority
    missing: *missing

- title: Data sources
  under: [flows.*.evidence.sources.*]
  intro: Under each name in `evidence.sources`. See [call a bureau](../guides/data-sources.md).
  keys:
    url: {value: URL, default: required, text: "Where to call. Its path may have [placeholders](../guides/data-sources.md#the-request)."}
    method: The HTTP method.
    headers: {value: Mapping, text: "Each header's text, which may have secrets but nothing from the event."}
    query: {value: Mapping, text: "Each query parameter's text, with placeholders."}
    body: {value: Mapping or list, text: "The JSON body, with placeholders."}
    idempotency_header: {value: "A header's name, or `off`", default: "`Idempotency-Key`", text: "The header for the idempotency key. With `off`, a request that may have arrived is not repeated."}
    fields: {value: "[Section](#fields)", default: required, text: "What is read from the reply. Here a field is required unless it says otherwise."}
    when: {value: Expression, default: Always, text: Which applications to call for.}
    retries: "How often a request is repeated after a passing failure, within the budget."
    max_calls: {value: Mapping, default: No cap, text: "The most applications to call for, by all processes together."}
    max_calls.hour: The cap for each hour of the clock.
    max_calls.day: The cap for each calendar day.
    max_calls.month: The cap for each calendar month.
    cache: How long a good reply also serves other applications with the same request.
    remember: How long an application's result is kept for its redeliveries.
    max_reply_kb: The largest reply that is read.
    budget: "The time limit for one application, with its retries."
    concurrency: How many calls one process makes at once.
    missing: "What happens if it is skipped, fails or is late."
