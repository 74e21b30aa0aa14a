use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use usher_daemon::api::{Event, EventKind, PublisherPage, Trend};
use usher_demo::{call, eventually, get_json};
use usher_net::{CallLimits, Client};

use super::{Pool, contains, id};

async fn cordon(pool: &Pool, headers: &[(&str, &str)]) -> Result<u16> {
    let mut request = http::Request::post(pool.url("commands"));
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let body = json!({ "command": { "action": "cordon", "indexer": "a" } }).to_string();
    let limits = CallLimits { timeout: Duration::from_secs(30), max_bytes: 1 << 20 };
    let reply = Client::new().send(request.body(body.into())?, limits).await?;
    let body: Value = serde_json::from_slice(reply.body())?;
    ensure!(reply.status().is_success() != body["error"].is_string(), "{body}");
    Ok(reply.status().as_u16())
}

const JSON: (&str, &str) = ("content-type", "application/json");

#[tokio::test]
async fn a_web_page_cannot_steer_the_host() -> Result<()> {
    let pool = Pool::start(&["a"], |_| {}).await?;
    pool.reports("a open").await?;
    assert_eq!(cordon(&pool, &[JSON, ("origin", "http://page.example")]).await?, 403);
    assert_eq!(cordon(&pool, &[JSON, ("host", "page.example")]).await?, 403);
    assert_eq!(cordon(&pool, &[("content-type", "text/plain")]).await?, 415);
    pool.reports("a open").await?;
    assert_eq!(cordon(&pool, &[JSON, ("origin", &pool.host.admin.url())]).await?, 200);
    pool.reports("a cordoned").await
}

#[tokio::test]
async fn a_token_is_needed_once_it_is_set_and_is_never_shown() -> Result<()> {
    let pool = Pool::start(&["a"], |it| it["Daemon"]["AdminToken"] = json!("sesame")).await?;
    assert_eq!(cordon(&pool, &[JSON]).await?, 401);
    contains(&pool.refused(&["status", "--token=wrong"]).await?, "needs its admin token")?;
    let status = pool.run(&["status", "--json", "--token=sesame"]).await?;
    let metrics = pool.metrics().await?;
    contains(&metrics, "usher_publishers 0")?;
    let families = metrics.lines().filter(|line| line.starts_with("# TYPE"));
    assert_eq!(itertools::Itertools::duplicates(families).next(), None);
    assert!(!(status + &metrics + &pool.host.process.log()).contains("sesame"));
    Ok(())
}

#[tokio::test]
async fn off_loopback_the_host_does_not_start_without_a_token() -> Result<()> {
    let started = Pool::start(&[], |it| it["Daemon"]["AdminAddr"] = json!("0.0.0.0:0")).await;
    contains(&format!("{:#}", started.err().unwrap()), "set Daemon.AdminToken")
}

#[tokio::test]
async fn outside_text_stays_text() -> Result<()> {
    let pool = Pool::start(&["a\u{1b}[2J\n\"forged"], |_| {}).await?;
    pool.place(1).await?;
    let outputs = [
        pool.run(&["status"]).await?,
        pool.run(&["explain", &id(1)]).await?,
        pool.host.process.log(),
    ];
    for output in outputs {
        contains(&output, r#"[2J\n"forged"#)?;
        assert!(!output.contains('\u{1b}') && !output.contains("\n\"forged"), "{output}");
    }
    contains(&pool.metrics().await?, r#"[2J\n\"forged"}"#)
}

#[tokio::test]
async fn publishers_events_and_trends_can_be_paged_and_searched() -> Result<()> {
    let pool = Pool::start(&["a", "b"], |_| {}).await?;
    for publisher in 0..10 {
        pool.place(publisher).await?;
    }
    let part = id(4)[20..35].to_uppercase();
    for (query, total, shown) in [
        ("offset=2&limit=3", 10, vec![2, 3, 4]),
        ("offset=99", 10, vec![]),
        ("state=placed&offset=8", 10, vec![8, 9]),
        ("state=waiting", 0, vec![]),
        ("indexer=b&limit=0", 5, vec![]),
        (&format!("search={part}"), 1, vec![4]),
        (&format!("search={}", id(7)), 1, vec![7]),
    ] {
        let page: PublisherPage = get_json(&pool.url(&format!("publishers?{query}"))).await?;
        let ids: Vec<_> = page.publishers.into_iter().map(|publisher| publisher.id).collect();
        assert_eq!((page.total, ids), (total, shown.into_iter().map(id).collect()), "{query}");
    }
    for (path, status) in
        [("publishers?indexer=z", 404), ("publishers/x", 400), ("events?x=1", 400)]
    {
        assert_eq!(call("GET", &pool.url(path), "").await?.status(), status, "{path}");
    }

    let events: Vec<Event> = get_json(&pool.url("events?kind=placed&indexer=a")).await?;
    assert!(events.len() == 5 && events.iter().all(|event| event.kind == EventKind::Placed));
    let since = format!("events?kind=placed&after={}", events[0].number);
    assert_eq!(get_json::<Vec<Event>>(&pool.url(&since)).await?[0].publisher, Some(id(9)));
    eventually("a sample", async || {
        let trends: Vec<Trend> = get_json(&pool.url("trends?indexer=a&samples=1")).await?;
        ensure!(trends.iter().any(|trend| trend.samples[0].active_publishers == 5));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_description_is_whole_and_its_routes_exist() -> Result<()> {
    let pool = Pool::start(&["a"], |_| {}).await?;
    let description: Value = get_json(&(pool.host.admin.url() + "/openapi.json")).await?;
    for reference in description.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer} is not defined");
    }
    for (path, methods) in description["paths"].as_object().unwrap() {
        let route = path[1..].replace("{name}", "a").replace("{kind}", "placement");
        let url = pool.url(&route.replace("{id}", &id(1)));
        for method in methods.as_object().unwrap().keys() {
            let expected = if method == "get" { 200 } else { 415 };
            assert_eq!(call(&method.to_uppercase(), &url, "").await?.status(), expected, "{path}");
        }
    }
    Ok(())
}
