//! Watches an actix-web server, whose workers each have a runtime and share one pool.
//!
//! ```sh
//! cargo run --example actix_workers
//! curl --parallel --parallel-immediate "http://127.0.0.1:PORT/orders/[1-20]"
//! blockwatch dump PID
//! ```

mod shop;

use actix_web::web::{Data, get};
use actix_web::{App, HttpServer};
use shop::Shop;

fn main() -> shop::Outcome {
    let shop = Data::new(Shop::open()?);
    let server = HttpServer::new(move || {
        App::new()
            .wrap(blockwatch::actix_web::WatchRoutes::new())
            .app_data(shop.clone())
            .route("/orders/{id}", get().to(async |shop: Data<Shop>| shop.order().await))
            .route("/invoices/{id}", get().to(async |shop: Data<Shop>| shop.invoice().await))
            .route("/exports/{id}", get().to(async |shop: Data<Shop>| shop.export().await))
    });
    let server = server.workers(2).listen(shop::listen()?)?;
    Ok(actix_web::rt::System::new().block_on(async { server.run().await })?)
}
